"""Takes the sums from which metrics and their intervals follow. Each task sums its Arrow batches with NumPy."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkwide.spark import sql
from sparkwide.spark.arrow import map_batches
from sparkwide.tasks.metric import Metric, Observations, no_observations

Measure = Callable[[Observations], dict[str, Metric]]
"""A function that works out some metrics' terms for a batch."""

_Part = tuple[str, int, np.ndarray]
"""A cell, the number of some of its rows, and their sums."""
_PARTS = pa.schema({"cell": pa.string(), "rows": pa.int64(), "sums": pa.binary()})


class CellTotals(NamedTuple):
    """The totals of one cell."""

    rows: int
    sums: Mapping[str, np.ndarray]
    """For each metric with the terms a and b: Σwa, Σwb, Σw²a², Σw²ab and Σw²b²."""


def columns_read_by(measure: Measure) -> list[str]:
    measure(asked := no_observations())
    return list(asked)


def summed(rows: DataFrame, measure: Measure) -> dict[str, CellTotals]:
    """Returns the totals of each value of the column `cell`, of which there must be few.

    A row stands for `rows` rows, whose weights add up to `weight` and whose squared weights add up to `weight2`.
    """
    columns = dict.fromkeys(["cell", "rows", "weight", "weight2", *columns_read_by(measure)])
    parts = map_batches(sql.select(rows, {x: x for x in columns}), partial(_sum, measure), columns, _PARTS).collect()
    found = _added((cell, count, np.frombuffer(sums).reshape(-1, 5)) for cell, count, sums in parts)
    names = list(measure(no_observations()))
    return {cell: CellTotals(count, dict(zip(names, sums, strict=True))) for cell, count, sums in found}


def _sum(measure: Measure, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    found = _added(part for batch in filter(len, batches) for part in _parts(measure, batch))
    yield pa.RecordBatch.from_pylist([{"cell": x, "rows": n, "sums": sums.tobytes()} for x, n, sums in found], _PARTS)


def _parts(measure: Measure, batch: pa.RecordBatch) -> Iterator[_Part]:
    cells = batch["cell"].dictionary_encode()
    rows = {name: _numbers(batch[name]) for name in batch.schema.names if name != "cell"}
    by_cell = partial(np.bincount, np.asarray(cells.indices, np.intp))
    with np.errstate(all="ignore"):  # A term that is not defined is NaN, and so is then its metric.
        sums = np.column_stack([by_cell(x) for metric in measure(rows).values() for x in _products(metric, rows)])
    return zip(cells.dictionary.to_pylist(), map(int, by_cell(rows["rows"])), sums, strict=True)


def _added(parts: Iterable[_Part]) -> list[_Part]:
    """Returns one part for each cell."""
    totals: dict[str, _Part] = {}
    for cell, count, sums in parts:
        _, earlier_count, earlier_sums = totals.get(cell, (cell, 0, 0))
        totals[cell] = cell, earlier_count + count, earlier_sums + sums
    return list(totals.values())


def _products(metric: Metric, rows: Observations) -> Iterator[np.ndarray]:
    a, b = metric.term, metric.over
    yield from (rows["weight"] * x for x in (a, b))
    yield from (rows["weight2"] * x * y for x, y in ((a, a), (a, b), (b, b)))


def _numbers(column: pa.Array) -> np.ndarray:
    """Returns a column as float64. The items of lists lie end to end."""
    values = column.flatten() if pa.types.is_list(column.type) else column
    return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)
