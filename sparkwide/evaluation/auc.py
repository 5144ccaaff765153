"""Ranks the rows by score for exact AUC and average precision. No task has to hold all of one cell's scores.

Scores are divided into narrow bands. Spark sums the weight in each band, and sorts the rows within it. A task then
streams through its bands, and counts on from the weight that lies above each.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.spark import sql
from sparkwide.spark.arrow import map_batches

RANKS = ("_rate", "_placement", "_precision")
"""The suffixes of the columns that ranking adds for a score. `Target.RANKS` describes them."""
WEIGHTS = {"no": "sum(weight * (1 - label))", "yes": "sum(weight * label)"}

_BANDS = 4096  # There are fewer bands than this.
_SUMMED = ("rows", "weight", "weight2")


def band(score: str) -> str:
    """Returns Spark SQL for a score's band, which is a narrow range of its logit. Higher scores have higher bands."""
    return f"floor(64 * log(({score} + 1e-12) / (1 - {score} + 1e-12)))"


def ranked(rows: DataFrame, scores: Sequence[str]) -> DataFrame:
    """Ranks the rows of each `cell`, and adds the columns of `RANKS` for each score.

    All other columns must hold numbers. Rows that agree in them are merged, and their `rows`, `weight` and `weight2`
    are added up, so that many equal scores take no memory.
    """
    schema = pa.schema({name: "string" if name == "cell" else "double" for name in rows.columns})
    bands = [_Bands.of(rows, score) for score in scores]
    for score, own in zip(scores, bands, strict=True):
        keys = [name for name in schema.names if name not in _SUMMED]
        banded = rows.withColumn("band", F.expr(band(score))).repartition("cell", "band")
        merged = banded.groupBy("band", *keys).agg(*(F.sum(name).alias(name) for name in _SUMMED))
        # Grouping may scatter a band among tasks. Where it does not, Spark leaves this second shuffle out.
        in_order = merged.repartition("cell", "band").sortWithinPartitions("cell", F.desc("band"), F.desc(score))
        schema = pa.schema([*schema, *((score + suffix, "double") for suffix in RANKS)])
        rows = map_batches(in_order, partial(_rank, own, score, schema), in_order.columns, schema)
    return rows


class _Bands(NamedTuple):
    """Describes the bands that hold rows, by cell and from the highest score down. Pairs are (negatives, positives)."""

    cells: pa.Array
    keys: np.ndarray
    totals: np.ndarray
    """The weight of the band's whole cell."""
    above: np.ndarray
    """The weight in the cell's higher bands."""
    effects: np.ndarray
    """What a row of the band does to the precision of the positives at or below it.

    A negative drags it down and a positive lifts it. Over all rows these cancel, so they leave average precision as it
    is, and only enter its interval.
    """

    @classmethod
    def of(cls, rows: DataFrame, score: str) -> Self:
        summed = rows.groupBy("cell", F.expr(f"{band(score)} AS band")).agg(*sql.aliased(**WEIGHTS))
        table = sql.collect_arrow(summed).sort_by([("cell", "ascending"), ("band", "descending")])
        cells, weights = table["cell"].unique(), np.column_stack([table["no"], table["yes"]]).astype(float)
        totals, above, effects = (np.empty_like(weights) for _ in range(3))
        starts = np.flatnonzero(np.diff(pc.index_in(table["cell"], cells), prepend=-1, append=-1))
        for cell in map(slice, starts, starts[1:]):
            down_to = weights[cell].cumsum(axis=0)
            totals[cell], above[cell] = down_to[-1], down_to - weights[cell]
            each = weights[cell][:, 1:] * down_to[:, ::-1] / down_to.sum(axis=1, keepdims=True) ** 2
            effects[cell] = each[::-1].cumsum(axis=0)[::-1] * [-1, 1]
        return cls(cells, _keys(table, cells), totals, above, effects)


def _keys(rows: pa.Table | pa.RecordBatch, cells: pa.Array) -> np.ndarray:
    return np.asarray(pc.index_in(rows["cell"], cells), np.int64) * _BANDS - np.asarray(rows["band"])


def _rank(bands: _Bands, score: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    # Weights are summed as shares of their class, so that a heavy cell does not round away a light one.
    units = np.where(bands.totals > 0, bands.totals, 1)
    passed = bands.above / units
    for rows in _in_whole_ties(batches, score):
        at, label = bands.keys.searchsorted(_keys(rows, bands.cells)), np.asarray(rows["label"], int)
        shares = np.eye(2)[label] * np.asarray(rows["weight"])[:, None] / units[at]
        running = np.vstack([[0, 0], shares.cumsum(axis=0)])
        band_starts, band_ends = _extents(at)
        tie_starts, tie_ends = _extents(at, np.asarray(rows[score]))
        origins = passed[at] - running[band_starts]
        before, through = origins + running[tie_starts], origins + running[tie_ends]
        passed[at] = origins + running[band_ends]

        totals, (no, yes) = bands.totals[at], ((before + through) / 2).T
        placement = np.where(totals.all(axis=1), np.where(label, 1 - no, yes), np.nan)
        false, true = (np.maximum(through, shares) * units[at]).T
        precision = label * true / (true + false) + bands.effects[at, label]
        ranks = totals[:, 1] / totals.sum(axis=1), placement, precision
        yield pa.record_batch([*rows.select(schema.names[: -len(RANKS)]).columns, *ranks], schema.names).cast(schema)


def _extents(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each row where the run of rows with its keys starts, and where it ends."""
    is_new = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    bounds = np.flatnonzero(np.concatenate([[True], is_new, [True]]))
    return bounds[:-1].repeat(np.diff(bounds)), bounds[1:].repeat(np.diff(bounds))


def _in_whole_ties(batches: Iterable[pa.RecordBatch], score: str) -> Iterator[pa.RecordBatch]:
    """Yields the sorted rows in batches that never divide a cell's rows of equal score."""
    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        if last_tie := _extents(np.asarray(batch["cell"].dictionary_encode().indices), np.asarray(batch[score]))[0][-1]:
            yield pa.concat_batches([*held, batch[:last_tie]])
            held = []
        held.append(batch[last_tie:])
    if held:
        yield pa.concat_batches(held)
