"""Writes and reads the Parquet files of the encoded splits."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from sparkwide.dataset.encoded import Encoded, ParquetFile
from sparkwide.dataset.id_map import IdMap
from sparkwide.sources.formats import FILE, PROBLEM
from sparkwide.sources.formats.parquet import read_unpartitioned
from sparkwide.sources.rows import Rows
from sparkwide.spark.arrow import BatchFunction
from sparkwide.storage.location import Location
from sparkwide.tasks.batching import Batching

_GROUP_BYTES = 4 << 20  # Row groups are small, because a reader holds and shuffles a whole one at a time.
_ROW_BY_ROW = Batching()
_OPTIONS = {
    "write_statistics": False,  # The rows are shuffled, so statistics would never let a reader skip any.
    "write_page_checksum": True,
}


def write_file(
    file: Location, batches: Iterable[pa.RecordBatch], never_null: Iterable[str] = (), batching: Batching = _ROW_BY_ROW
) -> ParquetFile | None:
    """Writes the batches to one file and returns its description. With no rows, it writes nothing and returns None.

    Every attempt at a task writes the same name, whole or not at all, so a retry adds no rows. Columns that are
    `never_null` read twice as fast. No batch may divide a group of the `batching`, and no row group will.
    """
    if (first := next(batches := iter(batches), None)) is None:
        return None
    required, sizes, packed = set(never_null), [], []
    schema = pa.schema(field.with_nullable(field.name not in required) for field in first.schema)
    step = max(_GROUP_BYTES * len(first) // first.nbytes, 1)
    with file.create() as sink, pq.ParquetWriter(sink, schema, **_OPTIONS, **_packing(first[:step])) as writer:
        for batch in chain([first], batches):
            cuts, padded = batching.row_groups(batch, np.append(np.arange(step, len(batch), step), len(batch)))
            packed += padded
            for group in (batch.slice(start, stop - start) for start, stop in pairwise([0, *cuts.tolist()])):
                writer.write_batch(pa.RecordBatch.from_arrays(group.columns, schema=schema), len(group))
                sizes.append(len(group))
    return ParquetFile(name=file.name, size=file.files()[0].size, row_groups=sizes, packed=packed)


def _packing(sample: pa.RecordBatch) -> dict[str, Any]:
    """Returns the writer's options for dictionary encoding and compression.

    A column whose values recur is stored as bit-packed codes, which are smaller than LZ4 and faster to read.
    """
    flat = (field.name for field in sample.schema if pa.types.is_primitive(field.type) and field.type != pa.null())
    coded = [name for name in flat if 2 * len(sample[name].unique()) <= len(sample)]
    pq.write_metadata(sample.schema, footer := pa.BufferOutputStream())  # The footer names the paths of nested columns.
    paths = [column.path for column in pq.read_metadata(footer.getvalue()).schema]
    return {"use_dictionary": coded, "compression": {path: "none" if path in coded else "lz4" for path in paths}}


def read_file(file: Location, columns: list[str] | None = None, rows: int = 1 << 19) -> Iterator[pa.RecordBatch]:
    with file.open() as source:
        yield from pq.ParquetFile(source, page_checksum_verification=True).iter_batches(rows, None, columns, False)


def read_split(spark: SparkSession, encoded: Encoded, split: str) -> Rows:
    """Returns a split's rows, with their features as ids."""
    encoded.verify(split)
    wanted = dict.fromkeys(encoded.files(split))
    listed = (file for folder in dict.fromkeys(file.parent for file in wanted) for file in folder.files())
    return _WithIds(read_unpartitioned(spark, [file for file in listed if file.location in wanted]), encoded.id_map)


@dataclass(frozen=True)
class _WithIds:
    stored: Rows
    id_map: IdMap

    @property
    def schema(self) -> pa.Schema:
        return self.id_map.schema(self.stored.schema)

    @property
    def frame(self) -> DataFrame:
        schema = pa.schema([*self.schema, (FILE, pa.string()), (PROBLEM, pa.string())])
        return self.map(
            lambda batches: (x.select(schema.names).cast(schema) for x in batches), self.schema.names, schema
        )

    def map(self, function: BatchFunction, columns: Sequence[str], output: pa.Schema) -> DataFrame:
        id_map = self.id_map
        return self.stored.map(lambda batches: function(map(id_map, batches)), columns, output)
