"""Defines learning to rank, which orders the rows of a group, such as the results of a query."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Label
from sparkwide.errors import DataError
from sparkwide.tasks.batching import PLACE_IN_GROUP, Batching
from sparkwide.tasks.metric import Metric, Observations, Term, with_baseline
from sparkwide.tasks.regression import read_amounts
from sparkwide.tasks.target import LabelTotals, Target
from sparkwide.values import mixing
from sparkwide.values.column import Column, Columns

if TYPE_CHECKING:
    import tensorflow as tf

_HIGHEST_GRADE, _LARGEST_GROUP = 30, 4096
_GROUP = "group"


class Lists(Batching):
    """Keeps a group's rows together in their file, and packs whole groups into lists of one size.

    Batches, their shards and their shuffling all work on whole lists, so no group is ever divided.
    """

    COLUMNS = (_GROUP,)

    def tokens(self, columns: Columns, group: str | None, seed: int) -> dict[str, pa.Array]:
        column = columns[group or ""]
        keys = column.keys()
        column.flag(keys.is_null(), "the group")
        hashes = mixing.mixed([keys.fill_null(0).to_numpy().view(np.uint64)], len(columns), seed)
        return {_GROUP: pa.array(hashes.view(np.int64))}

    def shuffle_keys(self, hashes: np.ndarray, tokens: Mapping[str, pa.Array]) -> np.ndarray:
        half = np.uint64(32)
        return tokens[_GROUP].to_numpy().view(np.uint64) >> half << half | hashes >> half

    def orders(
        self, rows: pa.RecordBatch, by_key: np.ndarray, copies: np.ndarray, random: np.random.Generator, most_rows: int
    ) -> Iterator[np.ndarray]:
        # The groups' hashes already put them in a random order.
        order = by_key[np.argsort(rows[_GROUP].to_numpy()[by_key], kind="stable")]
        yield order.repeat(copies[order])

    def largest_group(self, rows: pa.RecordBatch) -> int:
        return int(np.diff(_group_ends(rows), prepend=0).max())

    def size_for(self, largest_group: int, group: str | None) -> int:
        """Returns a power of two that is at least twice the largest group, so that lists are at least half full."""
        if largest_group > _LARGEST_GROUP:
            raise DataError(
                f"A group of {group!r} has {largest_group:,} rows, and ranking takes {_LARGEST_GROUP:,}. "
                "Choose a finer group, such as a user's day, or leave that one out with where."
            )
        return 1 << (2 * largest_group - 1).bit_length()

    def in_whole_groups(self, batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
        return [pa.concat_batches(list(batches))]

    def row_groups(self, rows: pa.RecordBatch, wanted_ends: np.ndarray) -> tuple[np.ndarray, list[int]]:
        ends = self._list_ends(rows)
        last_lists = np.unique(ends.searchsorted(wanted_ends))
        return ends[last_lists], (self.size * np.diff(last_lists, prepend=-1)).tolist()

    def packed(self, rows: pa.RecordBatch, weight_columns: Iterable[str]) -> pa.RecordBatch:
        """Pads each list with copies of its last row, so that the padding touches no other row of a table."""
        ends, groups = self._list_ends(rows), _group_ends(rows)
        wanted = np.append(0, ends[:-1])[:, None] + np.arange(self.size)
        taken, is_real = np.minimum(wanted, ends[:, None] - 1).ravel(), (wanted < ends[:, None]).ravel()
        positions = taken - np.append(0, groups)[groups.searchsorted(taken, "right")]
        columns = dict(zip(rows.schema.names, rows.take(taken).columns, strict=True))
        columns |= {name: columns[name].to_numpy() * is_real for name in weight_columns}
        return pa.record_batch(columns | {PLACE_IN_GROUP: np.where(is_real, positions, -1)})

    def _list_ends(self, rows: pa.RecordBatch) -> np.ndarray:
        """Returns the row index at which each list ends. Each list takes as many of the next groups as fit."""
        groups, ends = _group_ends(rows), [0]
        while ends[-1] < len(rows):
            ends.append(groups[groups.searchsorted(ends[-1] + self.size, "right") - 1])
        return np.array(ends[1:])


def _group_ends(rows: pa.RecordBatch) -> np.ndarray:
    return np.append(np.flatnonzero(np.diff(rows[_GROUP].to_numpy())) + 1, len(rows))


class Ranking(Target):
    """Gives each row a score s, from outputs of [rows, 1], by which the rows of a group are ordered.

        g = 2^label − 1
        a group's loss = −Σ gᵢ · log softmax(s)ᵢ / Σ g

    That loss bounds the group's NDCG. A group with no relevant row teaches nothing.

    Example:
        [label]
        column = "relevance"
        task = "ranking"
        group = "query"

    Cao et al., "Learning to Rank: From Pairwise Approach to Listwise Approach", 2007.
    """

    LOSS, LEARNING_CURVE, OUTPUT = "listwise_loss", "listwise loss a row", "the score"
    READS_NUMBERS, BATCHING = True, Lists

    task: str = "ranking"

    def read(self, column: Column, settings: Label) -> pa.Array:
        grades = read_amounts(column, settings, signed=False)
        column.flag(pc.greater(grades, _HIGHEST_GRADE), f"the label, which must be a grade from 0 to {_HIGHEST_GRADE}")
        return grades

    def mean(self, totals: LabelTotals, settings: Label) -> float:
        if not totals.deviation:
            raise DataError(f"{settings.column!r} has one grade only in training. Check the label and [split].")
        return totals.mean

    def with_prior(self, totals: LabelTotals, settings: Label) -> Self:
        return self.changed(prior=(0.0,))

    def loss(self, outputs: "tf.Tensor", labels: "tf.Tensor", groups: "tf.Tensor" = None) -> "tf.Tensor":
        import tensorflow as tf

        def of_group(values: tf.Tensor, reduce: Any = tf.math.unsorted_segment_sum) -> tf.Tensor:
            return tf.gather(reduce(values, groups, groups.shape[0] + 1), groups)

        scores, gains = outputs[:, 0], 2**labels - 1
        scores -= of_group(tf.stop_gradient(scores), tf.math.unsorted_segment_max)
        return tf.math.divide_no_nan(gains, of_group(gains)) * (tf.math.log(of_group(tf.exp(scores))) - scores)

    def of_groups(self, predictions: Sequence[str]) -> dict[str, str]:
        def loss(score: str) -> str:
            # The highest score is taken out before the exponential, which could otherwise overflow.
            log_sum = "s[0] + log(aggregate(s, 0D, (total, x) -> total + exp(x - s[0])))"
            normalizer = f"transform(array(sort_array(collect_list({score}), false)), s -> {log_sum})[0]"
            return f"{normalizer} - coalesce(try_divide(sum({self.gain} * {score}), sum({self.gain})), 0)"

        # A group has an order to judge only if it has two rows, and one of them is relevant.
        weight = "if(max(label) > 0 AND count(1) > 1, avg(weight), 0)"
        return {f"{score}_loss": loss(score) for score in predictions} | {"weight": weight}

    def metrics(self, rows: Observations, prediction: str, constant: float) -> dict[str, Metric]:
        return with_baseline("listwise_loss", Metric("listwise loss", rows[f"{prediction}_loss"]), np.log(rows["rows"]))

    @property
    def gain(self) -> str:
        return "(pow(2, label) - 1)"

    def support(self, rows: Observations) -> dict[str, Term]:
        return {"groups with a relevant row": True}
