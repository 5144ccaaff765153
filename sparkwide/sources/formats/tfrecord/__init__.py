"""Reads and writes TFRecord files of tf.train.Example, without needing TensorFlow on the executors."""

from sparkwide.sources.formats.tfrecord.framing import resembles
from sparkwide.sources.formats.tfrecord.reader import read
from sparkwide.sources.formats.tfrecord.writer import write_tfrecord

__all__ = ["read", "resembles", "write_tfrecord"]
