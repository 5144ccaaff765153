"""Writes sparse rows as one tf.train.Example each."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame

from sparkwide.errors import SparkwideError
from sparkwide.sources.formats.tfrecord.example import example_type
from sparkwide.sources.formats.tfrecord.framing import framed
from sparkwide.storage.location import Location


def write_tfrecord(frame: DataFrame, folder: Location) -> None:
    """Writes the columns `label`, `ids` and `values` as they are, a file for each partition that has rows."""
    folder.delete()
    rows = frame.select("label", "ids", "values")
    written = dict(map(tuple, rows.mapInArrow(partial(_write_part, folder=folder), "name string, size long").collect()))
    found = {file.location.name: file.size for file in folder.files()}
    for name in found.keys() - written.keys():  # These are partial files from task attempts that were killed.
        (folder / name).delete()
    for name, size in written.items():
        if found.get(name) != size:
            raise SparkwideError(f"{folder / name} is not as its task wrote it. Do all executors share that folder?")
    if not written:
        (folder / _part_name(0)).write_bytes(b"")


def _write_part(batches: Iterable[pa.RecordBatch], folder: Location) -> Iterator[pa.RecordBatch]:
    """Writes one partition's file, and yields its name and size.

    Every attempt at a partition writes the same name, whole or not at all, so a retry adds no rows.
    """
    blocks = (b"".join(map(framed, _examples(batch))) for batch in batches if len(batch))
    if (first := next(blocks, None)) is None:
        return
    task = TaskContext.get()
    assert task is not None
    name = _part_name(task.partitionId())
    with (folder / name).create() as file:
        size = sum(file.write(block) for block in chain([first], blocks))
    yield pa.record_batch({"name": [name], "size": [size]})


def _examples(batch: pa.RecordBatch) -> Iterator[bytes]:
    for label, ids, values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
        example = example_type()()
        features = example.features.feature
        if label is not None:
            features["label"].float_list.value.append(label)
        features["ids"].int64_list.value.extend(ids or ())
        features["values"].float_list.value.extend(values or ())
        yield example.SerializeToString(deterministic=True)


def _part_name(partition: int) -> str:
    return f"part-{partition:05d}.tfrecord"
