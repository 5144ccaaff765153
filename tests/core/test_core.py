"""The compiled loops, against NumPy and the xxHash library."""

import numpy as np
import pyarrow as pa
import pytest
import xxhash

from sparkwide.core import wide
from sparkwide.core.columns import ColumnViews
from sparkwide.core.hashing import xxh64
from sparkwide.core.ids import KeyIndex, UniqueIds
from sparkwide.core.rows import copy_changed_rows


@pytest.mark.parametrize("seed", [0, 42, 2**64 - 1])
def test_texts_of_every_length_hash_as_xxhash_does(seed):
    texts = [np.random.default_rng(length).bytes(length) for length in range(200)]
    wanted = [xxhash.xxh64_intdigest(text, seed) for text in texts]
    for start in (0, 13, 200):
        assert xxh64(pa.array(texts)[start:], seed).view(np.uint64).tolist() == wanted[start:]
    assert xxh64(pa.array(["", None]), seed).view(np.uint64)[0] == wanted[0]


@pytest.mark.parametrize("size", [0, 1, 7, 5000, 200_000])
def test_the_key_index_agrees_with_a_dictionary(size):
    random, ends = np.random.default_rng(size), np.iinfo(np.int64)
    every = np.concatenate([[ends.max, ends.min], np.arange(-20, 20), random.integers(ends.min, ends.max, size)])
    known, ids = random.permutation(every)[:size], random.permutation(size)
    asked = np.concatenate([every, random.integers(ends.min, ends.max, 1000)])[::-1]
    wanted = dict(zip(known.tolist(), ids.tolist(), strict=True))
    assert KeyIndex(known, ids).find(asked, -5).tolist() == [wanted.get(key, -5) for key in asked.tolist()]


@pytest.mark.parametrize("height", [1, 50, 100_000])
def test_unique_ids_and_their_inverse_give_the_ids_back(height):
    random, find, lengths = np.random.default_rng(height), UniqueIds(height), np.array([300, 0, 1, 2000])
    for wrong in (-1, height):
        with pytest.raises(IndexError):
            find(np.array([0, wrong], np.int32), np.array([2]))
    ids = random.integers(0, height, lengths.sum(), np.int32)
    unique = find(inverse := ids.copy(), lengths)
    for found, own, places in zip(unique, *(np.split(x, lengths.cumsum()[:-1]) for x in (ids, inverse)), strict=True):
        np.testing.assert_array_equal(np.sort(found), np.unique(own))
        np.testing.assert_array_equal(found[places], own)


def test_a_copy_takes_and_marks_the_rows_in_which_any_bit_has_changed():
    table = np.random.default_rng(0).random((50, 3), np.float32)
    table[7], table[9] = 0, np.nan
    copy, is_changed = table.copy(), np.arange(50) == 1
    table[[0, 7, 49], [0, 1, 2]] = 5, -0.0, 5
    copy_changed_rows(table, copy, is_changed)
    assert (copy.tobytes(), np.flatnonzero(is_changed).tolist()) == (table.tobytes(), [0, 1, 7, 49])


INPUTS = [
    (wide.ONE, 0, 0, 0, 0),
    (wide.NUMBER, 1, 2, 4, 1.5),
    (wide.SIGNED_LOG, 0, -1, 2, 1),
    (wide.IS_MISSING, 1, 0, 0, 0),
]


def batches_of(random, steps=5, size=21):
    row_counts, items = np.array([size] * (steps - 1) + [4]), random.integers(0, 30, steps)
    return wide.Batches(
        ids=random.integers(0, 10, (steps, 3, size)),
        offsets=np.array([0, 10, 10]),  # Two features share their rows.
        numbers=np.where(random.random((steps, 2, size)) < 0.2, np.nan, 5 * random.normal(size=(steps, 2, size))),
        inputs=np.array(INPUTS, wide.INPUT),
        labels=random.integers(0, 2, (steps, size)),
        weights=random.integers(0, 3, (steps, size)),
        row_counts=row_counts,
        item_bounds=np.append(0, items.cumsum()),
        item_ids=random.integers(15, 30, items.sum()),
        item_rows=random.integers(0, row_counts.repeat(items)),
        item_values=random.normal(size=items.sum()),
    )


def as_a_matrix(batches, step):
    """Returns a step's inputs, with a column for each of the 30 table rows and then for each number."""
    x, rows = np.zeros((batches.ids.shape[2], 30)), batches.row_counts[step]
    np.add.at(x, (np.arange(len(x)), batches.ids[step] + batches.offsets[:, None]), 1)
    own = slice(*batches.item_bounds[step : step + 2])
    np.add.at(x, (batches.item_rows[own], batches.item_ids[own]), batches.item_values[own])
    first, second = batches.numbers[step]
    scaled = ((second - 2) / 4).clip(-1.5, 1.5), ((np.sign(first) * np.log1p(abs(first)) + 1) / 2).clip(-1, 1)
    x = np.column_stack([x, np.ones(len(x)), *np.nan_to_num(scaled), np.isnan(second)])
    return x[:rows], batches.labels[step, :rows], batches.weights[step, :rows]


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0.5, 1)])
def test_the_wide_steps_follow_mcmahans_algorithm(l1, l2):
    batches, rate = batches_of(np.random.default_rng(int(l2))), 0.3
    settings = wide.Settings(learning_rate=rate, l1=l1, l2=l2, gradient_scale=0.5, loss_scale=2, shift=-1)
    table, slopes = wide.cells_of(30), wide.cells_of(4)
    parts = [wide.run_steps(batches, x, settings, table, slopes, learns=True) for x in (range(2), range(2, 5))]
    totals, predictions = map(np.vstack, zip(*parts, strict=True))

    w, n, z = np.zeros((3, 34))
    for step in range(5):
        x, y, weights = as_a_matrix(batches, step)
        p = 1 / (1 + np.exp(1 - x @ w))
        np.testing.assert_allclose(predictions[step, : len(p)], p, 1e-4)
        np.testing.assert_allclose(totals[step], [-2 * weights @ np.log(np.where(y, p, 1 - p)), weights.sum()], 1e-4)
        g = 0.5 * (weights * (p - y)) @ x
        z, n = z + g - (np.sqrt(n + g * g) - np.sqrt(n)) / rate * w, n + g * g
        w = np.where(abs(z) <= l1, 0, (np.sign(z) * l1 - z) / (np.sqrt(n) / rate + 2 * l2 + 1e-300))
    np.testing.assert_allclose(np.vstack([table, slopes])[:, :3], np.column_stack([w, n, z]), 1e-4, 1e-5)

    before = table.copy()
    wide.run_steps(batches, range(5), settings, table, slopes, learns=False)
    assert table.tobytes() == before.tobytes()


@pytest.mark.parametrize(("field", "wrong"), [("ids", -1), ("ids", 20), ("item_ids", 30), ("item_ids", -1)])
def test_the_wide_steps_refuse_an_id_outside_the_table(field, wrong):
    batches = batches_of(np.random.default_rng(0))
    getattr(batches, field)[:] = wrong
    with pytest.raises(IndexError):
        wide.run_steps(batches, range(5), wide.Settings(1), wide.cells_of(30), wide.cells_of(4), learns=True)


def test_the_wide_steps_take_logarithms_as_numpy_does_at_every_magnitude():
    for number in (np.geomspace(1e-20, 3e38, 300) * np.resize([1, -1], 300)).astype(np.float32):
        wanted = np.sign(number) * np.log1p(abs(float(number)))
        batches, slopes = batches_of(np.random.default_rng(0), steps=1, size=4), wide.cells_of(1)
        inputs = np.array([(wide.SIGNED_LOG, 0, 0, wanted, 10)], wide.INPUT)
        batches, slopes[0, 0] = batches._replace(numbers=np.full((1, 1, 4), number), inputs=inputs), 1
        _, predictions = wide.run_steps(batches, range(1), wide.Settings(1), wide.cells_of(30), slopes, learns=False)
        np.testing.assert_allclose(predictions, 1 / (1 + np.exp(-1)), 3e-7)


@pytest.mark.parametrize("run", [1, 3, 16])
def test_rows_go_to_their_places_as_numpy_puts_them(run):
    random = np.random.default_rng(run)
    sources = [random.integers(0, 1 << 30, 2000 * run, np.int32), random.random(2000 * run, np.float32)]
    targets = [np.zeros((20, 3, 101 * run + 1), np.int32)[:, 1], np.zeros((20, 101 * run + 1), np.float32)]
    rows, places = ((run * random.permutation(2000)[:1500, None] + np.arange(run)).ravel() for _ in range(2))
    ColumnViews(targets).fill(places, ColumnViews(sources), rows)
    for source, target in zip(sources, targets, strict=True):
        wanted = np.zeros(target.size, source.dtype)
        wanted[places] = source[rows]
        np.testing.assert_array_equal(target.ravel(), wanted)
    for row, place in [(-1, 0), (2000 * run - 1, 0), (0, -1), (0, targets[0].size - 1)]:
        with pytest.raises(IndexError):
            ColumnViews(targets).fill(np.array([place, place + 1]), ColumnViews(sources), np.array([row, row + 1]))
