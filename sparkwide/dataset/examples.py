"""A hash cannot be undone, so the report takes the names of hashed values from some of the source's first rows."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import TaskContext

from sparkwide.dataset.encoded import EXAMPLES
from sparkwide.encodings.categorical import Categorical
from sparkwide.encodings.encoder import Encoder
from sparkwide.sources.rows import columns_of
from sparkwide.storage.location import Location

_TASKS, _ROWS = 2, 10_000


def offer(root: Location, encoder: Encoder, batch: pa.RecordBatch) -> None:
    """In a reading task. The first tasks keep their first batch, which spares a job of its own."""
    task = TaskContext.get()
    hashed = [f for f in encoder.features if isinstance(f, Categorical) and f.is_hashed]
    if not (hashed and task and task.partitionId() < _TASKS):
        return
    if not (file := root / EXAMPLES / f"part-{task.partitionId()}.parquet").exists():
        columns = columns_of(batch.slice(0, _ROWS), encoder.version)
        encoder.tokens(columns, in_training=np.ones(len(columns), bool))  # for the members of crosses
        with file.create() as sink:
            pq.write_table(pa.table({f.stored: f.texts(columns) for f in hashed}), sink)
