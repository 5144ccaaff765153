"""A split's row groups, checked and read ahead by Petastorm."""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sparkwide.dataset.batch import LABEL, WEIGHT
from sparkwide.dataset.encoded import Encoded, damaged
from sparkwide.dataset.stream.bridge import Result, read_ahead
from sparkwide.storage.location import Location

_KEPT_FOOTERS = 256


class RowGroup(NamedTuple):
    file: Location
    number: int
    rows: int


class RowGroups:
    def __init__(self, encoded: Encoded, split: str) -> None:
        parts = zip(encoded.files(split), encoded.manifest.parts[split], strict=True)
        self._groups = [RowGroup(file, i, rows) for file, part in parts for i, rows in enumerate(part.row_groups)]
        self._columns = [*encoded.encoder.stored_columns, LABEL, WEIGHT]
        self._footer = lru_cache(_KEPT_FOOTERS)(_read_footer)
        self.sizes = [group.rows for group in self._groups]

    def read(
        self, numbers: Sequence[int], then: Callable[[int, pa.RecordBatch], Result], threads: int, remember: int = 0
    ) -> Generator[Result, None, None]:
        """Yields `then(number, rows)`, worked out on Petastorm's threads, which `remember` the last few."""
        load = lru_cache(remember)(lambda number: then(number, self._rows(self._groups[number])))
        return read_ahead(numbers, load, threads)

    def _rows(self, group: RowGroup) -> pa.RecordBatch:
        try:
            with group.file.open() as source:
                footer, remote = self._footer(group.file), not group.file.is_local
                file = pq.ParquetFile(source, metadata=footer, page_checksum_verification=True, pre_buffer=remote)
                table = file.read_row_group(group.number, self._columns, use_threads=False)
        except (OSError, pa.ArrowException, IndexError) as error:
            raise damaged(group.file, f"cannot be read ({error})") from None
        if table.num_rows != group.rows:
            raise damaged(group.file, "has changed")
        return table.combine_chunks().to_batches()[0]


def _read_footer(file: Location) -> pq.FileMetaData:
    with file.open() as source:
        return pq.read_metadata(source)
