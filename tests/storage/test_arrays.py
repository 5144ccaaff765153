"""Tables in shard files, against NumPy's indexing."""

from itertools import product

import numpy as np
import pytest

from sparkwide.errors import DataError
from sparkwide.storage import arrays
from sparkwide.storage.location import Location

TABLE = np.random.default_rng(0).random((53, 3), np.float32)


def stored(folder, shards):
    files = [Location.of(folder) / f"{shard}.npy" for shard in range(shards)]
    for shard, file in enumerate(files):
        arrays.write_array(file, *TABLE[shard::shards].shape, [TABLE[shard::shards]])
    return arrays.StoredArray(files, 3)


@pytest.mark.parametrize("shards", [1, 2, 3, 4, 6])
def test_any_rows_are_read_from_any_number_of_shards(tmp_path, monkeypatch, shards):
    array = stored(tmp_path, shards)
    for start, stop, step in product((0, 1, 7), (1, 8, 53), (1, 2, 3, 4, 9)):
        np.testing.assert_array_equal(array.read(range(start, stop, step)), TABLE[start:stop:step])
    monkeypatch.setattr(arrays, "_PIECE_BYTES", 60)
    for count in (1, 4, 200):
        rows = np.random.default_rng(count).integers(0, 53, count)
        np.testing.assert_array_equal(array.take(rows), TABLE[rows])


def test_a_shard_that_is_cut_short_is_named(tmp_path):
    array = stored(tmp_path, 2)
    (tmp_path / "1.npy").write_bytes((tmp_path / "1.npy").read_bytes()[:-4])
    with pytest.raises(DataError, match=r"1\.npy is cut short"):
        array.read(range(53))
