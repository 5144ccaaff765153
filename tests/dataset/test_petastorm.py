"""Petastorm's reader: under the trainer, and in a user's hands."""

import gc
import json
import shutil
import threading
import weakref
from itertools import islice

import numpy as np
import pyarrow.parquet as pq
import pytest

from sparkwide import DataError, JobError, open_reader
from sparkwide.dataset.encoded import Encoded
from sparkwide.dataset.stream.groups import RowGroups
from sparkwide.storage.location import Location
from tests.paths import STORED

PART, GROUP_ROWS = "train/part-00000.parquet", 10


@pytest.fixture
def encoded(tmp_path):
    """The release's encoded rows in many row groups, each row with its number as its weight."""
    folder = shutil.copytree(STORED / "version-1/encoded", tmp_path / "encoded")
    table = pq.read_table(folder / PART)
    table = table.drop_columns("weight").append_column("weight", [np.arange(len(table), dtype=np.float32)])
    pq.write_table(table, folder / PART, row_group_size=GROUP_ROWS, write_page_checksum=True)
    manifest = json.loads((folder / "manifest.json").read_text())
    (part,) = manifest["parts"]["train"]
    part |= {"size": (folder / PART).stat().st_size, "row_groups": [len(x) for x in table.to_batches(GROUP_ROWS)]}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture
def groups(encoded):
    return RowGroups(Encoded.open(Location.of(encoded)), "train")


def numbers(encoded, **options):
    with open_reader(encoded, **options) as reader:
        return [int(number) for batch in reader for number in batch.weight]


def test_the_trainers_rows_come_in_the_order_asked_for_from_petastorms_threads(groups):
    def then(number, rows):
        threading.Event().wait(0.002 * (number % 3))
        return rows["weight"][0].as_py(), type(threading.current_thread()).__module__, rows.schema.names

    asked = np.random.default_rng(0).integers(0, len(groups.sizes), 60).tolist()
    firsts, modules, names = zip(*groups.read(asked, then, threads=3, remember=2), strict=True)
    assert list(firsts) == [GROUP_ROWS * number for number in asked]
    assert set(modules) == {"petastorm.workers_pool.thread_pool"}
    assert names[0] == list(groups.schema.fields)
    assert list(groups.read([], then, threads=1)) == []


def test_reading_runs_only_so_far_ahead(groups):
    loaded = []
    for position, _ in enumerate(groups.read([0] * 200, lambda number, _: loaded.append(number), threads=2)):
        assert len(loaded) <= position + 8
    assert len(loaded) == 200


@pytest.mark.parametrize("taken", [1, 20])
def test_a_reader_that_has_ended_keeps_no_rows_for_the_garbage_collector(groups, taken, request):
    made, threads = [], set(threading.enumerate())

    def then(*_):
        made.append(weakref.ref(rows := np.zeros(1)))
        return rows

    gc.disable()
    request.addfinalizer(gc.enable)
    reading = groups.read(range(20), then, threads=2, remember=20)
    assert len(list(islice(reading, taken))) == taken
    reading.close()
    assert [rows() for rows in made if rows() is not None] == []
    assert set(threading.enumerate()) <= threads


def test_a_users_reader_gives_the_stored_rows_under_their_true_schema(encoded, capsys):
    with open_reader(encoded, batch_size=4) as reader:
        batches = list(reader)
    import petastorm.reader

    stored = pq.read_table(encoded / PART).drop_columns("carried")
    assert isinstance(reader, petastorm.reader.Reader)
    assert set(reader.schema.fields) == set(batches[0]._fields) == set(stored.column_names)
    assert max(len(batch.label) for batch in batches) == 4
    for name, field in reader.schema.fields.items():
        arrays, expected = [getattr(batch, name) for batch in batches], stored[name].to_pylist()
        assert {(array.dtype.type, array.ndim) for array in arrays} == {(field.numpy_dtype, 1 + len(field.shape))}
        if field.shape:
            assert [row[row != -1].tolist() for array in arrays for row in array] == expected
        else:
            np.testing.assert_array_equal(np.concatenate(arrays), np.array(expected, field.numpy_dtype))
        if field.numpy_dtype is np.int32:
            assert max(array.max() for array in arrays) < reader.id_counts[name]
    assert capsys.readouterr() == ("", "")


def test_shards_divide_the_rows_evenly_and_each_epoch_has_its_own_order(encoded):
    everything = list(range(pq.read_metadata(encoded / PART).num_rows))
    assert numbers(encoded) == everything
    shards = [numbers(encoded, seed=0, cur_shard=index, shard_count=7) for index in range(7)]
    assert sorted(number for shard in shards for number in shard) == everything
    assert np.ptp([len(shard) for shard in shards]) <= 1

    both = numbers(encoded, seed=0, num_epochs=2, workers_count=1)
    first, second = both[: len(everything)], both[len(everything) :]
    assert sorted(first) == sorted(second) == everything != first != second
    assert numbers(encoded, seed=0, num_epochs=2, workers_count=3) == both
    with open_reader(encoded, seed=0) as reader:
        list(reader)
        reader.reset()
        assert [int(number) for batch in reader for number in batch.weight] == second
    with open_reader(encoded, num_epochs=None) as reader:
        assert len(list(islice(reader, 100))) == 100


def test_it_feeds_tensorflow(encoded):
    with open_reader(encoded, "test", batch_size=16) as reader:
        from petastorm.tf_utils import make_petastorm_dataset

        batches = list(make_petastorm_dataset(reader))
    stored = pq.read_table(encoded / "test")
    assert np.concatenate([batch.label for batch in batches]).tolist() == stored["label"].to_pylist()
    (bag,) = (name for name in stored.column_names if name.endswith("_seen"))
    found = [row[row != -1].tolist() for batch in batches for row in getattr(batch, bag).numpy()]
    assert found == stored[bag].to_pylist()
    assert "carried" not in batches[0]._fields


def test_damage_is_named_and_not_printed(encoded, capsys):
    column = pq.read_metadata(encoded / PART).row_group(3).column(0)
    content = bytearray((encoded / PART).read_bytes())
    content[(column.dictionary_page_offset or column.data_page_offset) + column.total_compressed_size - 1] ^= 1
    (encoded / PART).write_bytes(content)
    with pytest.raises(DataError, match=f"{PART} cannot be read.*checksum"):
        numbers(encoded)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "validation"}, "Did you mean 'valid'"),
        ({"cur_shard": 2, "shard_count": 2}, "below shard_count"),
        ({"shard_count": 1000}, "rows for 1000 shard"),
        ({"num_epochs": 0}, "at least 1"),
    ],
)
def test_a_mistake_is_named(encoded, options, message):
    with pytest.raises(JobError, match=message):
        open_reader(encoded, **options)
