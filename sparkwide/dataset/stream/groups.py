"""Reads a split's row groups ahead of time with Petastorm, checks them for damage, and gives them ids."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from sparkwide.dataset.encoded import Encoded, damaged
from sparkwide.dataset.stream import bridge
from sparkwide.storage.location import Location

Result = TypeVar("Result")

_KEPT_FOOTERS = 256


class RowGroup(NamedTuple):
    file: Location
    number: int
    rows: int


class RowGroups:
    def __init__(self, encoded: Encoded, split: str) -> None:
        parts = zip(encoded.files(split), encoded.manifest.parts[split], strict=True)
        self._groups = [RowGroup(file, i, rows) for file, part in parts for i, rows in enumerate(part.row_groups)]
        self._columns = [*encoded.encoder.stored_columns, *encoded.encoder.outcome_columns]
        self._id_map = encoded.id_map
        self._footer = lru_cache(_KEPT_FOOTERS)(_read_footer)
        self.sizes = [group.rows for group in self._groups]

    @cached_property
    def schema(self) -> bridge.Unischema:
        """The schema of the features, the labels and their weights, as `rows` returns them."""
        with _naming_damage(file := self._groups[0].file):
            stored = self._id_map.schema(self._footer(file).schema.to_arrow_schema())
            return bridge.unischema(map(stored.field, self._columns))

    def read(
        self, numbers: Sequence[int], then: Callable[[int, pa.RecordBatch], Result], threads: int, remember: int = 0
    ) -> Generator[Result, None, None]:
        """Yields `then(number, rows)` for each of these row groups, computed on Petastorm's threads.

        The last `remember` results are cached, so a row group that recurs soon is not read again.
        """
        if numbers:
            load = lru_cache(remember)(lambda number: [then(number, self.rows(number))])
            with bridge.Reader(self.schema, lambda: numbers, load, threads) as reader:
                yield from reader

    def rows(self, number: int) -> pa.RecordBatch:
        group = self._groups[number]
        with _naming_damage(group.file), group.file.open() as source:
            footer, remote = self._footer(group.file), not group.file.is_local
            file = pq.ParquetFile(source, metadata=footer, page_checksum_verification=True, pre_buffer=remote)
            table = file.read_row_group(group.number, list(self.schema.fields), use_threads=False)
        if table.shape != (group.rows, len(self.schema.fields)):
            raise damaged(group.file, "has changed")
        return self._id_map(table.combine_chunks().to_batches()[0])


@contextmanager
def _naming_damage(file: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, LookupError) as error:
        raise damaged(file, f"cannot be read ({error})") from None


def _read_footer(file: Location) -> pq.FileMetaData:
    with file.open() as source:
        return pq.read_metadata(source)
