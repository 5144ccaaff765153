"""Reads a training split in one of three ways, each on all cores, and prints its speed."""

import json
import sys
import time
from collections.abc import Iterator

import pyarrow.parquet as pq

from sparkwide import host
from sparkwide.dataset.encoded import Encoded
from sparkwide.dataset.stream.batches import Stream
from sparkwide.dataset.stream.groups import RowGroups
from sparkwide.dataset.stream.order import BatchShard
from sparkwide.storage.location import Location

PASSES = 4


def bare(stream: Stream) -> Iterator[object]:
    """Row groups as NumPy columns, with no checksums."""
    columns = ["label", "weight", *stream.encoded.encoder.stored_columns]
    for file in (pq.ParquetFile(file.path) for file in stream.encoded.files("train")):
        for group in range(file.num_row_groups):
            yield [column.to_numpy() for column in file.read_row_group(group, columns).columns]


def row_groups(stream: Stream) -> Iterator[object]:
    """The same through Petastorm, with checksums."""
    groups = RowGroups(stream.encoded, "train")
    return groups.read(range(len(groups.sizes)), lambda _, rows: [x.to_numpy() for x in rows.columns], stream.threads)


def batches(stream: Stream) -> Iterator[object]:
    """What the trainer takes: besides, every row is moved to its place in a shuffled batch."""
    return stream.chunks(range(stream.steps_per_epoch), (1, 0))


def main(way: str, folder: str) -> None:
    read = {function.__name__: function for function in (bare, row_groups, batches)}[way]
    stream = Stream(Encoded.open(Location.of(folder)), "train", BatchShard.of(4096), threads=host.cores())
    for passes in (1, PASSES):  # the first warms up
        began = time.perf_counter()
        for _ in (item for _ in range(passes) for item in read(stream)):
            pass
    print(json.dumps({"rows_per_second": PASSES * stream.encoded.rows("train") / (time.perf_counter() - began)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
