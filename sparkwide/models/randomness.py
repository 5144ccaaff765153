"""Derives random numbers from positions, so that they do not depend on how rows are divided among replicas."""

from __future__ import annotations

import zlib

from sparkwide.models.backend import tf


def key_of(seed: int, name: str) -> int:
    return zlib.crc32(f"{seed}/{name}".encode())


def uniform(key: int, rows: tf.Tensor, width: int, step: tf.Tensor | int = 0) -> tf.Tensor:
    """Returns [rows, width] values in (0, 1). Each is a function of the key, the step, its row and its column."""
    stream = _mix(tf.constant(key, tf.uint32) + _mix(tf.cast(step, tf.uint32)))
    by_row = _mix(_mix(tf.cast(rows, tf.uint32)) ^ stream)
    by_column = _mix(tf.cast(tf.range(width), tf.uint32) + stream)
    bits = tf.bitwise.right_shift(_mix(by_row[:, None] + by_column), 9)
    return (tf.cast(bits, tf.float32) + 0.5) / 2**23


def initial_values(kind: str, scale: float, key: int, rows: tf.Tensor, width: int) -> tf.Tensor:
    if kind == "constant":
        return tf.fill([tf.size(rows), width], scale)
    draws = uniform(key, rows, width)
    return scale * (tf.math.ndtri(draws) if kind == "normal" else 2 * draws - 1)


def _mix(bits: tf.Tensor) -> tf.Tensor:
    """Applies MurmurHash3's finalizer, in which each input bit flips about half of the output bits."""
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ tf.bitwise.right_shift(bits, shift)) * tf.constant(multiplier, tf.uint32)
    return bits ^ tf.bitwise.right_shift(bits, 16)
