"""Defines the two ways, padded and packed, in which a batch holds a bag's items. Pooling and attention take both."""

from __future__ import annotations

from typing import NamedTuple

from sparkwide.models.backend import optimization_barrier, tf

_NEVER = -1e30  # A softmax gives this score no weight.


class Padded(NamedTuple):
    """Bags whose items lie in arrays of [rows, length, ...]. This is faster when the bags are about equally long."""

    mask: tf.Tensor
    """A mask of [rows, length] that is false at padding."""

    def sum(self, items: tf.Tensor) -> tf.Tensor:
        """Sums each row's items: [rows, length, width] → [rows, width]."""
        return tf.reduce_sum(items, axis=1)

    def spread(self, rows: tf.Tensor) -> tf.Tensor:
        """Reshapes [rows, width] values so that they broadcast against each of the row's items."""
        return rows[:, None]

    def softmax(self, scores: tf.Tensor) -> tf.Tensor:
        """Returns the softmax of the scores within each row, with zero at padding."""
        return tf.nn.softmax(tf.where(self.mask, scores, _NEVER)) * tf.cast(self.mask, scores.dtype)

    def from_the_end(self) -> tf.Tensor:
        """Returns how many items of its bag follow each item. Padding gets 0."""
        order = tf.range(tf.shape(self.mask)[1])
        return tf.maximum(tf.reduce_max(tf.cast(self.mask, tf.int32) * order, axis=1, keepdims=True) - order, 0)

    def padded(self, items: tf.Tensor, length: int | tf.Tensor) -> tf.Tensor:
        """Pads the items to [rows, length, ...]. `length` must be at least that of the longest bag."""
        known = length if isinstance(length, int) else None
        if known and items.shape[1] == known:
            return items
        more = length - (items.shape[1] or tf.shape(items)[1])
        result = tf.pad(items, [[0, 0], [0, more], [0, 0]][: items.shape.rank])
        return tf.ensure_shape(result, [items.shape[0], known, *items.shape[2:]])


class Packed(NamedTuple):
    """Bags whose items all lie end to end in arrays of [items, ...], so a long bag costs the other rows nothing.

    It has the methods of `Padded`. Sums are taken in float32, since they may be long.
    """

    mask: tf.Tensor
    """A mask of [items] that is false at padding."""
    row_ids: tf.Tensor
    """The row to which each item belongs, as [items]."""
    rows: int

    def sum(self, items: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.math.unsorted_segment_sum(tf.cast(items, tf.float32), self.row_ids, self.rows), items.dtype)

    def spread(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.cast(optimization_barrier(tf.gather(tf.cast(rows, tf.float32), self.row_ids)), rows.dtype)

    def softmax(self, scores: tf.Tensor) -> tf.Tensor:
        scores = tf.where(self.mask, scores, _NEVER)
        largest = tf.math.unsorted_segment_max(tf.stop_gradient(scores), self.row_ids, self.rows)
        odds = tf.exp(scores - self.spread(largest)) * tf.cast(self.mask, scores.dtype)
        return odds / self.spread(self.sum(odds) + 1e-12)  # A row with any item has a sum of 1 or more.

    def from_the_end(self) -> tf.Tensor:
        order = tf.range(self.mask.shape[0])
        lasts = tf.math.unsorted_segment_max(tf.where(self.mask, order, 0), self.row_ids, self.rows)
        return tf.maximum(tf.gather(lasts, self.row_ids) - order, 0)

    def padded(self, items: tf.Tensor, length: int) -> tf.Tensor:
        """Returns the items as [rows, length, ...]. Padding is added to a row's first item, so it must be zero."""
        order = tf.range(self.mask.shape[0])
        columns = order - tf.gather(tf.math.unsorted_segment_min(order, self.row_ids, self.rows), self.row_ids)
        cells = self.row_ids * length + tf.where(self.mask, columns, 0)
        result = tf.math.unsorted_segment_sum(items, cells, self.rows * length)
        return tf.reshape(result, [self.rows, length, *items.shape[1:]])


Bags = Padded | Packed
