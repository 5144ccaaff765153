"""Gives a network a batch's embeddings and numbers, in the forms that networks ask for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkwide.dataset.batch import Batch
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.numeric import Scaling
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.models.backend import tf
from sparkwide.models.bags import Bags, Packed, Padded
from sparkwide.models.columns import Column, named, units_of
from sparkwide.models.gathering import gathers_of
from sparkwide.models.layout import Layout, TableSpec

Names = tuple[str, ...]


@dataclass(frozen=True)
class Inputs:
    """The inputs of one tower, which is one of the independently initialized copies of the model, for one batch."""

    encoder: Encoder
    layout: Layout
    batch: Batch
    gathered: Mapping[str, tf.Tensor]
    """The result of each `Gather`, by its name."""
    dtype: tf.DType
    tower: int = 0
    towers: int = 1
    embed_numbers: Callable[[tf.Tensor, Sequence[Scaling]], list[tf.Tensor]] = lambda *_: []

    @cached_property
    def wide_sum(self) -> tf.Tensor | None:
        """The sum of the ids' wide weights as [rows, units], always in float32. It is None if there are none."""
        found = [part for table in self.layout.tables if table.is_wide for part in self._look_up(table).items()]
        sums = [
            self._bags(name).sum(x) if self.encoder.by_name[name].is_list else tf.reduce_sum(x, axis=1)
            for (name, *_), x in found
        ]
        return tf.add_n(sums) if sums else None

    @cached_property
    def wide_numbers(self) -> list[tf.Tensor]:
        return self._scaled(self.layout.scalings(self.encoder, wide=True), tf.float32)

    @cached_property
    def deep_numbers(self) -> list[tf.Tensor]:
        """The deep part's numeric inputs, each of which is left out if it would be empty.

        They are the scaled [rows, numbers], the [rows, flags] that mark missing values, and the numbers' embeddings.
        """
        scalings = self.layout.scalings(self.encoder)
        scaled = self._scaled(scalings, self.dtype)
        return scaled + (self.embed_numbers(scaled[0], list(scalings.values())) if scaled else [])

    @property
    def embeddings(self) -> list[tf.Tensor]:
        """The embeddings as a list of [rows, fields × width] tensors, with the bags pooled."""
        flat = {names: _flat(fields) for names, fields in self._pooled.items()}
        return [
            named(x, units_of("embedding", dict.fromkeys(names, x.shape[1] // len(names)))) for names, x in flat.items()
        ]

    @property
    def side_by_side(self) -> list[tf.Tensor]:
        """The embeddings followed by the numbers, ready to be concatenated."""
        return [*self.embeddings, *self.deep_numbers]

    @property
    def fields(self) -> tf.Tensor:
        """The embeddings as one tensor of [rows, fields, width]. They must all have the same width."""
        return tf.concat(list(self._pooled.values()), axis=1)

    def numbers_of(self, names: Collection[str]) -> list[tf.Tensor]:
        """Returns some features' scaled numbers, and the flags that mark missing ones."""
        scalings = self.layout.scalings(self.encoder)
        return self._scaled({column: scalings[column] for column in scalings if column.feature in names}, self.dtype)

    def embedding(self, name: str) -> tf.Tensor:
        """Returns one feature's embedding as [rows, width]. A bag is pooled."""
        if self.encoder.by_name[name].is_list:
            return _flat(self._pooled[name,])
        return next(x[:, names.index(name)] for names, x in self._embedded.items() if name in names)

    def sequence(self, name: str) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns a bag's embeddings as [rows, length, width], and their mask as [rows, length]."""
        bags, vectors, length = self._bags(name), self._embedded[name,], self.encoder.by_name[name].width
        if isinstance(bags, Padded):
            return vectors, bags.mask
        return bags.padded(vectors, length), bags.padded(tf.cast(bags.mask, tf.int32), length) > 0

    def history(self, names: Names) -> tuple[tf.Tensor, Bags]:
        """Returns the embeddings of bags that describe the same events, joined event by event, and their `Bags`."""
        bags = self._bags(names[0])
        masks, vectors = [self._bags(name).mask for name in names], [self._embedded[name,] for name in names]
        if isinstance(bags, Padded):  # Padded bags may differ in length, whereas packed ones are already aligned.
            known = [mask.shape[1] for mask in masks]
            longest = tf.reduce_max([tf.shape(mask)[1] for mask in masks]) if None in known else max(known)
            masks, vectors = ([bags.padded(x, longest) for x in xs] for xs in (masks, vectors))
        columns = units_of("interest", {name: x.shape[-1] for name, x in zip(names, vectors, strict=True)})
        return named(tf.concat(vectors, axis=-1), columns), bags._replace(mask=tf.reduce_any(masks, axis=0))

    @cached_property
    def _embedded(self) -> dict[Names, tf.Tensor]:
        tables = [table for table in self.layout.tables if not table.is_wide]
        return {names: x for table in tables for names, x in self._look_up(table).items()}

    @cached_property
    def _pooled(self) -> dict[Names, tf.Tensor]:
        """The pooled embeddings as [rows, fields, width], for each entry of `Layout.embeddings`."""
        pooled = {}
        for names in self.layout.embeddings:
            if self.encoder.by_name[names[0]].is_list:
                pooled[names] = self._pool(*names)
            elif names in self._embedded:
                pooled[names] = self._embedded[names]
            else:  # A warm start gave some of these features another optimizer, and so another table.
                pooled[names] = tf.stack(list(map(self.embedding, names)), axis=1)
        return pooled

    def _pool(self, name: str) -> tf.Tensor:
        bags, vectors, pooling = self._bags(name), self._embedded[name,], self.layout.pooling[name]
        if pooling == "concat":
            return bags.padded(vectors, self.layout.fields[name])
        total = bags.sum(vectors)
        if pooling == "mean":
            total /= tf.maximum(bags.sum(tf.cast(bags.mask, total.dtype)), 1)[:, None]
        return total[:, None]

    def _bags(self, name: str) -> Bags:
        batch, stored = self.batch, self.encoder.by_name[name].stored
        mask = batch.bags[stored] >= 0
        return Packed(mask, batch.row_ids[stored], batch.ids.shape[0]) if stored in batch.row_ids else Padded(mask)

    def _look_up(self, table: TableSpec) -> dict[Names, tf.Tensor]:
        """Returns this tower's part of the batch's rows of a table, keyed by feature names.

        The single-valued features come first, as [rows, features, width]. Each bag's items follow, multiplied by their
        weights, and zero at padding.
        """
        width, dtype, found = table.dim // self.towers, tf.float32 if table.is_wide else self.dtype, {}
        for gather in (x for x in gathers_of(self.encoder, self.layout) if x.table.name == table.name):
            rows, first = self.gathered[gather.name], gather.features[0]
            own = tf.cast(rows[..., self.tower * width : (self.tower + 1) * width] if self.towers > 1 else rows, dtype)
            names = tuple(feature.name for feature in gather.features)
            found[names] = own * tf.cast(self._item_weights(first), dtype)[..., None] if first.is_list else own
        return found

    def _item_weights(self, bag: FeatureSpec) -> tf.Tensor:
        weights = tf.cast(self._bags(bag.name).mask, tf.float32)
        if (values := self.batch.values.get(bag.stored)) is None:
            return weights
        values = _signed_log(values) if bag.log_values else values
        return weights * tf.clip_by_value(values, -bag.largest_value, bag.largest_value)

    def _scaled(self, numbers: Mapping[Column, Scaling], dtype: tf.DType) -> list[tf.Tensor]:
        if not numbers:
            return []
        names, scalings = {number.feature for number in numbers}, numbers.values()
        log, mean, deviation, limit = (
            np.array([getattr(scaling, key) for scaling in scalings], np.float32)
            for key in ("log", "mean", "deviation", "limit")
        )
        columns = [column for column, feature in enumerate(self.encoder.numbers) if feature.name in names]
        parts = [_columns(self.batch.numbers, columns)] if columns else []
        x = tf.concat(parts + [self.batch.vectors[f.stored] for f in self.encoder.vectors if f.name in names], axis=1)
        missing = tf.math.is_nan(x)
        x = tf.where(log > 0, _signed_log(x), x)
        x = tf.where(missing, 0.0, tf.clip_by_value((x - mean) / deviation, -limit, limit))
        flagged = np.flatnonzero([scaling.flags_missing for scaling in scalings])
        flags = [number._replace(role="missing") for number, scaling in numbers.items() if scaling.flags_missing]
        scaled = named(tf.cast(x, dtype), numbers)
        return [scaled, named(tf.cast(_columns(missing, flagged.tolist()), dtype), flags)] if flags else [scaled]


def _signed_log(x: tf.Tensor) -> tf.Tensor:
    """Returns sign(x)·log(1 + |x|).

    It avoids log1p, which XLA does not vectorize on a CPU, and which would take a third of a wide model's step.
    """
    size = tf.abs(x)
    return tf.sign(x) * tf.where(size < 0.01, size * (1 - size * (1 / 2 - size / 3)), tf.math.log(1 + size))


def _columns(x: tf.Tensor, columns: list[int]) -> tf.Tensor:
    return x if columns == list(range(x.shape[1])) else tf.gather(x, tf.constant(columns, tf.int32), axis=1)


def _flat(fields: tf.Tensor) -> tf.Tensor:
    return tf.reshape(fields, [-1, fields.shape[1] * fields.shape[2]])
