"""Writes a run's own copy of its rows, where a row's features or labels depend on which other rows the run has.

That is so for target statistics, for lists that are packed to one size, and for late labels. The copy holds ids.
Every other run reads its partitions as they are.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from sparkwide.dataset import late_labels
from sparkwide.dataset.batch import PASSTHROUGH
from sparkwide.dataset.curriculum.planning import Portion
from sparkwide.dataset.encoded import SPLITS, ParquetFile
from sparkwide.dataset.id_map import IdMap
from sparkwide.dataset.key_files import REPORTS, Report, collected
from sparkwide.dataset.parquet import read_file, write_file
from sparkwide.dataset.statistics import Statistics
from sparkwide.dataset.totals import Totals
from sparkwide.encodings.encoder import Encoder
from sparkwide.spark.arrow import map_each
from sparkwide.storage.location import Location

_FOLDER = "finished"


def needs_own_copy(encoder: Encoder) -> bool:
    has_late_labels = any(target.time for target in encoder.targets)
    return bool(encoder.batching.COLUMNS) or has_late_labels or encoder.reads_labels


def write_own_copy(
    spark: SparkSession, portions: Mapping[str, Sequence[Portion]], id_map: IdMap, statistics: Statistics
) -> dict[str, list[ParquetFile]]:
    """Writes the copy beside the id map's vocabularies, and returns the files of each split."""
    files = [(x.location, split, own.labels_until) for split in SPLITS for own in portions[split] for x in own.files]
    root = id_map.root / _FOLDER
    report = collected(map_each(spark, list(enumerate(files)), _Finisher(id_map, statistics, root), REPORTS))[0][0]
    report.confirm(root, SPLITS)
    written = {split: report.totals.get(split, Totals()).files for split in SPLITS}
    return {split: [file.changed(folder=f"{_FOLDER}/{split}") for file in written[split]] for split in SPLITS}


@dataclass(frozen=True)
class _Finisher:
    id_map: IdMap
    statistics: Statistics
    root: Location

    def __call__(self, task: tuple[int, tuple[Location, str, float | None]]) -> Iterator[pa.RecordBatch]:
        number, (file, split, until) = task
        encoder = self.id_map.encoder
        batches = (self._finished(rows, split, until) for rows in encoder.batching.in_whole_groups(read_file(file)))
        target, columns = (
            self.root / split / f"part-{number:05d}.parquet",
            [*encoder.outcome_columns, *encoder.stored_columns],
        )
        written = write_file(target, filter(len, batches), never_null=columns, batching=encoder.batching)
        yield Report({split: Totals(files=[written] if written else [])}).sent(number)

    def _finished(self, rows: pa.RecordBatch, split: str, until: float | None) -> pa.RecordBatch:
        encoder = self.id_map.encoder
        own = self.statistics.of_training_rows(encoder, rows) if split == "train" else {}
        mapped = self.id_map(rows.drop_columns(list(own)))
        columns = dict(zip(mapped.schema.names, mapped.columns, strict=True)) | own
        columns |= (known := late_labels.as_known(encoder, columns, until))
        names = (*encoder.outcome_columns, *encoder.stored_columns, PASSTHROUGH)
        finished = pa.record_batch({name: columns[name] for name in names if name in columns})
        if known and split == "train":
            return finished.filter(np.any([known[t.stored_weight].to_numpy() > 0 for t in encoder.targets], axis=0))
        return finished
