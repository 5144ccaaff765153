"""What a network is given: a batch's table rows and numbers, by feature."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from sparkwide.config.features import Pooling
from sparkwide.dataset.batch import Batch
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.numeric import Scaling
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.models.fusion import settled
from sparkwide.models.layout import WIDE, Layout, TableSpec


class Gathered(NamedTuple):
    """One segment of a table: the single-valued features together, or one bag."""

    features: Sequence[FeatureSpec]
    rows: tf.Tensor
    """[rows, places, width], times the items' weights; zero at padding."""
    present: tf.Tensor | None = None
    """[rows, places], for a bag."""

    pooling: Pooling = "sum"
    fields: int = 0

    def pooled(self) -> tf.Tensor:
        """[rows, fields, width]"""
        if self.present is None:
            return self.rows
        if self.pooling == "concat":
            return widened(self.rows, self.fields)
        total = tf.reduce_sum(self.rows, axis=1, keepdims=True)
        if self.pooling == "sum":
            return total
        return total / tf.maximum(tf.reduce_sum(tf.cast(self.present, total.dtype), axis=1), 1)[:, None, None]


def widened(x: tf.Tensor, length: int | tf.Tensor) -> tf.Tensor:
    """[rows, some, ...] → [rows, length, ...], filled up with zeros."""
    known = length if isinstance(length, int) else None
    if known and x.shape[1] == known:
        return x
    padded = tf.pad(x, [[0, 0], [0, length - (x.shape[1] or tf.shape(x)[1])], [0, 0]][: x.shape.rank])
    return tf.ensure_shape(padded, [x.shape[0], known, *x.shape[2:]])


@dataclass(frozen=True)
class Inputs:
    """`segments[space][i]` indexes `rows[table]`, which is the whole table or just the batch's distinct rows."""

    encoder: Encoder
    layout: Layout
    batch: Batch
    rows: Mapping[str, tf.Tensor]
    segments: Sequence[Sequence[tf.Tensor]]
    dtype: tf.DType
    tower: int = 0
    towers: int = 1

    @cached_property
    def wide_sum(self) -> tf.Tensor | None:
        """[rows, units], always in float32."""
        tables = [table for table in self.layout.tables if table.name == WIDE]
        sums = [tf.reduce_sum(part.rows, axis=1) for table in tables for part in self._gather(table, tf.float32)]
        return tf.add_n(sums) if sums else None

    @cached_property
    def embeddings(self) -> list[Gathered]:
        tables = [table for table in self.layout.tables if table.name != WIDE]
        parts = [part for table in tables for part in self._gather(table, self.dtype)]
        whole = {tuple(f.name for f in part.features): part for part in parts}
        single = {f: (part, i) for part in parts for i, f in enumerate(f.name for f in part.features)}

        def regrouped(names: Sequence[str]) -> Gathered:
            """After a warm start, features that the layers take together may lie in different tables."""
            rows = tf.stack([part.rows[:, column] for part, column in map(single.__getitem__, names)], axis=1)
            return Gathered([self.encoder.by_name[name] for name in names], rows)

        return [whole.get(names) or regrouped(names) for names in self.layout.embeddings]

    def embedding(self, name: str) -> tf.Tensor:
        """[rows, width] of a single-valued feature."""
        part = next(part for part in self.embeddings if self.encoder.by_name[name] in part.features)
        return part.rows[:, part.features.index(self.encoder.by_name[name])]

    @cached_property
    def wide_numbers(self) -> list[tf.Tensor]:
        return self._scaled(self.layout.wide_numbers, tf.float32)

    @cached_property
    def deep_numbers(self) -> list[tf.Tensor]:
        """[rows, numbers] if there are any, then [rows, flags] if any of them flag a missing value."""
        return self._scaled(self.layout.deep_numbers, self.dtype)

    def _gather(self, table: TableSpec, dtype: tf.DType) -> Iterator[Gathered]:
        space, width = self.layout.spaces[table.space], table.dim // self.towers
        rows = self.rows[table.name]

        def look_up(index: tf.Tensor) -> tf.Tensor:
            # A step's index lies a feature at a time. Rows that are only summed may too, and XLA drops the transposes.
            found = (
                tf.transpose(tf.gather(rows, tf.transpose(index)), [1, 0, 2])
                if table.name == WIDE
                else settled(tf.gather(rows, settled(index)))
            )
            return tf.cast(found[..., self.tower * width : (self.tower + 1) * width], dtype)

        singles, *bags = self.segments[table.space]
        if features := space.members(self.encoder.scalars):
            yield Gathered(features, look_up(singles))
        for feature, index in zip(space.members(self.encoder.lists), bags, strict=True):
            present = self.batch.bags[feature.stored] >= 0
            weights = tf.cast(present, tf.float32) * self.batch.values.get(feature.stored, 1.0)
            pooling, fields = self.layout.pooling.get(feature.name, "sum"), self.layout.fields.get(feature.name, 0)
            yield Gathered([feature], look_up(index) * tf.cast(weights, dtype)[..., None], present, pooling, fields)

    def _scaled(self, names: Sequence[str], dtype: tf.DType) -> list[tf.Tensor]:
        if not names:
            return []
        features = [self.encoder.by_name[name] for name in names]
        scalings = [feature.scaling or Scaling() for feature in features]
        log, mean, deviation, limit = (
            np.array([getattr(scaling, key) for scaling in scalings], np.float32)
            for key in ("log", "mean", "deviation", "limit")
        )
        x = _columns(self.batch.numbers, [self.encoder.numbers.index(feature) for feature in features])
        missing = tf.math.is_nan(x)
        x = tf.where(log > 0, tf.sign(x) * _log1p(tf.abs(x)), x)
        x = tf.where(missing, 0.0, tf.clip_by_value((x - mean) / deviation, -limit, limit))
        flagged = np.flatnonzero([scaling.flags_missing for scaling in scalings])
        return [tf.cast(part, dtype) for part in (x, _columns(missing, flagged.tolist())) if part.shape[1]]


def _log1p(x: tf.Tensor) -> tf.Tensor:
    """For x ≥ 0. On a CPU, XLA vectorizes log but not log1p, which would take a third of a wide step."""
    return tf.where(x < 0.01, x * (1 - x * (1 / 2 - x / 3)), tf.math.log(1 + x))


def _columns(x: tf.Tensor, wanted: list[int]) -> tf.Tensor:
    return x if wanted == list(range(x.shape[1])) else tf.gather(x, tf.constant(wanted, tf.int32), axis=1)


def flat(fields: tf.Tensor) -> tf.Tensor:
    return tf.reshape(fields, [-1, fields.shape[1] * fields.shape[2]])
