"""Saves the hashes of some of the source's first rows, so that the report can count collisions.

No raw values are saved.
"""

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import TaskContext

from sparkwide.dataset.encoded import HASHES
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import Arrays
from sparkwide.storage.location import Location

_TASKS, _ROWS = 2, 10_000


def offer(root: Location, encoder: Encoder, tokens: Arrays) -> None:
    """Saves the hashes of a batch if it is the first batch of one of the first reading tasks.

    Doing this while the rows are read avoids a separate Spark job.
    """
    task, hashed = TaskContext.get(), [f.stored for f in encoder.features if f.is_hashed]
    if not (hashed and task and task.partitionId() < _TASKS):
        return
    if not (file := root / HASHES / f"part-{task.partitionId()}.parquet").exists():
        with file.create() as sink:
            pq.write_table(pa.table({name: tokens[name][:_ROWS] for name in hashed}), sink)
