import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkwide import DataError, Job
from sparkwide.dataset.encoded import Encoded, EncodedManifest, ParquetFile, RowCounts
from sparkwide.dataset.parquet import read_file, write_file
from sparkwide.dataset.stream.batches import Stream
from sparkwide.dataset.stream.chunks import ChunkBuilder, StoredRows
from sparkwide.dataset.stream.order import BatchShard, row_order
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import resolve
from sparkwide.storage.location import Location
from sparkwide.tasks.binary import Binary


def numbered(folder, group_rows):
    """Encoded rows whose one id is their own number."""
    job = Job.of(workdir="unused", label={"column": "y"}, features=[{"columns": "x", "encoding": "ids"}])
    encoder = Encoder(features=resolve(job, ["x"], []), targets=(Binary(),))
    total = sum(group_rows)
    ones = np.ones(total, np.float32)
    table = pa.table({"label": ones, "weight": ones, "f0_x": np.arange(total, dtype=np.int32)})
    (folder / "train").mkdir(parents=True)
    with pq.ParquetWriter(folder / "train/part", table.schema) as writer:
        for start, rows in zip(np.cumsum([0, *group_rows]), group_rows, strict=False):
            writer.write_table(table.slice(start, rows))
    parts = {"train": (ParquetFile(name="part", size=0, row_groups=group_rows),)}
    counts = RowCounts(read=total, train=total, valid=0, test=0, dropped=0, rejected=0)
    return Encoded(Location.of(folder), EncodedManifest.model_construct(encoder=encoder, parts=parts, rows=counts))


def global_batches(encoded, batch_size, replicas, epoch=0, first=0, multiple=1, threads=1):
    batches = {}
    for replica in range(replicas):
        stream = Stream(encoded, "train", BatchShard.of(batch_size, replica, replicas, multiple), threads=threads)
        for chunk in stream.chunks(range(first, stream.steps_per_epoch), (0, epoch)):
            for step, ids, weights, real in zip(
                chunk.steps, chunk.batches.ids, chunk.batches.weights["label"], chunk.row_counts, strict=False
            ):
                assert weights.tolist() == [1] * real + [0] * (len(weights) - real)
                assert not ids[real:].any()
                batches.setdefault(step, []).extend(ids[:real, 0].tolist())
    return list(batches.values())


def cases():
    yield from [((3,), 3, 4), ((1000, 1000, 10), 64, 2), ((5003, 9, 4100), 4096, 3)]
    random = np.random.default_rng(0)
    for _ in range(12):
        yield (
            tuple(random.integers(1, 400, random.integers(1, 9)).tolist()),
            int(random.integers(1, 90)),
            int(random.integers(2, 6)),
        )


@pytest.mark.parametrize(("group_rows", "batch_size", "replicas"), list(cases()))
def test_each_row_comes_once_in_batches_that_no_replica_count_changes(tmp_path, group_rows, batch_size, replicas):
    encoded = numbered(tmp_path, group_rows)
    alone = global_batches(encoded, batch_size, 1)
    assert sorted(row for batch in alone for row in batch) == list(range(sum(group_rows)))
    assert {len(batch) for batch in alone[:-1]} <= {batch_size}
    assert global_batches(encoded, batch_size, replicas, multiple=1 + batch_size % 3, threads=2) == alone
    assert global_batches(encoded, batch_size, 1, first=len(alone) // 2) == alone[len(alone) // 2 :]


def test_each_epoch_is_shuffled_anew_and_a_batch_mixes_row_groups(tmp_path):
    encoded = numbered(tmp_path, (500,) * 8)
    first, second = (global_batches(encoded, 64, 1, epoch)[0] for epoch in (0, 1))
    assert len(set(first) & set(second)) < 8
    assert len({row // 500 for row in first}) >= 4


def test_a_shuffle_moves_whole_rows_and_is_the_one_that_stored_checkpoints_resume_in():
    features = [{"columns": ["id", "bag"], "encoding": "ids"}, {"columns": "number", "encoding": "numeric"}]
    job = Job.of(workdir="unused", label={"column": "y"}, features=features)
    specs = resolve(job, ["id", "bag", "number"], ["bag"])
    encoder = Encoder(features=specs, targets=(Binary(),))
    numbers = np.arange(1003, dtype=np.int32)
    bags = pa.array([[x] * (x % 3) for x in numbers], pa.list_(pa.int32()))
    rows = pa.record_batch(
        {"f0_id": numbers, "f1_bag": bags, "f2_number": -numbers.astype("f4"), "label": numbers.astype("f4") / 2}
        | {"weight": np.ones(1003, "f4")}
    )
    builder = ChunkBuilder(encoder, steps=1, size=1003)
    builder.add(StoredRows(encoder, rows), row_order(1003, 2, BatchShard.of(1024), shuffle=(7, 1)), numbers)
    moved = builder.chunk(range(1), np.array([1003])).batches
    runs = np.random.default_rng([7, 1, 3]).permutation(250)
    order = [*(4 * runs[:, None] + np.arange(4)).ravel(), 1000, 1001, 1002]
    assert all(x.ravel().tolist() == order for x in (moved.ids, -moved.numbers, 2 * moved.labels["label"]))
    assert moved.bags["f1_bag"].items.tolist() == [x for x in order for _ in range(x % 3)]


def test_a_part_changed_after_encoding_is_named(trained, tmp_path):
    shutil.copytree(Path(trained.job.workdir, "encoded"), tmp_path / "encoded")
    part = tmp_path / "encoded/train/part-00000.parquet"
    content = bytearray(part.read_bytes())
    content[len(content) // 2] ^= 1
    part.write_bytes(content)
    stream = Stream(Encoded.open(Location.of(tmp_path / "encoded")), "train", BatchShard.of(100))
    with pytest.raises(DataError, match=f"{part} cannot be read"):
        list(stream.chunks(range(3)))


def test_only_columns_whose_values_recur_are_stored_as_codes(tmp_path):
    random = np.random.default_rng(0)
    bags = [[number % 3] for number in range(1000)]
    rows = pa.record_batch({"id": random.integers(0, 9, 1000), "number": random.random(1000), "bag": bags})
    write_file(file := Location.of(tmp_path / "rows.parquet"), [rows])
    columns = map(pq.read_metadata(file.path).row_group(0).column, range(3))
    assert [(x.has_dictionary_page, x.compression[:3]) for x in columns] == [(True, "UNC"), *[(False, "LZ4")] * 2]
    assert next(read_file(file)).to_pydict() == rows.to_pydict()
