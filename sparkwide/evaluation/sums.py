"""Takes the sums from which metrics and their intervals follow. Each task sums its Arrow batches with NumPy."""

from collections import defaultdict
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

_PARTS = pa.schema({"cell": pa.string(), "rows": pa.int64(), "sums": pa.binary()})


class Totals(NamedTuple):
    """The totals of one cell."""

    rows: int
    sums: Mapping[str, np.ndarray]
    """For each metric with the terms a and b: Σwa, Σwb, Σw²a², Σw²ab and Σw²b²."""


def columns_read_by(measure: Measure) -> list[str]:
    measure(asked := no_observations())
    return list(asked)


def summed(rows: DataFrame, measure: Measure) -> dict[str, Totals]:
    """Returns the totals of each value of the column `cell`, of which there must be few.

    A row stands for `rows` rows, whose weights add up to `weight` and whose squared weights add up to `weight2`.
    """
    columns = dict.fromkeys(["cell", "rows", "weight", "weight2", *columns_read_by(measure)])
    parts = map_batches(sql.select(rows, {x: x for x in columns}), partial(_sum, measure), columns, _PARTS).collect()
    counts, sums = defaultdict[str, int](int), defaultdict[str, np.ndarray](lambda: np.zeros(1))
    for cell, count, own in parts:
        counts[cell] += count
        sums[cell] = sums[cell] + np.frombuffer(own).reshape(-1, 5)
    names = list(measure(no_observations()))
    return {cell: Totals(counts[cell], dict(zip(names, sums[cell], strict=True))) for cell in counts}


def _sum(measure: Measure, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    counts, sums = defaultdict[str, int](int), defaultdict[str, np.ndarray](lambda: np.zeros(1))
    for batch in filter(len, batches):
        cells = batch["cell"].dictionary_encode()
        rows = {name: _numbers(batch[name]) for name in batch.schema.names if name != "cell"}
        by_cell = partial(np.bincount, np.asarray(cells.indices, np.intp))
        with np.errstate(all="ignore"):  # A term that is not defined is NaN, and so is then its metric.
            each = np.array([list(map(by_cell, _products(metric, rows))) for metric in measure(rows).values()])
        for cell, count, own in zip(cells.dictionary.to_pylist(), by_cell(rows["rows"]), each.T, strict=True):
            counts[cell] += int(count)
            sums[cell] = sums[cell] + own.T
    yield pa.record_batch([list(counts), list(counts.values()), [x.tobytes() for x in sums.values()]], _PARTS)


def _products(metric: Metric, rows: Observations) -> Iterator[np.ndarray]:
    a, b = metric.term, metric.over
    yield from (rows["weight"] * x for x in (a, b))
    yield from (rows["weight2"] * x * y for x, y in ((a, a), (a, b), (b, b)))


def _numbers(column: pa.Array) -> np.ndarray:
    """Returns a column as float64. The items of lists lie end to end."""
    values = column.flatten() if pa.types.is_list(column.type) else column
    return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)
