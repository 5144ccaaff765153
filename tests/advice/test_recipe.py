"""What `init` proposes beyond an encoding for each column."""

import numpy as np
import pytest

from sparkwide.advice.crosses import find_crosses
from tests.advice.support import proposed

RANDOM = np.random.default_rng(0)


def crosses(proposal):
    return [(members, keys["encoding"]) for keys in proposal.recipe.blocks for members in keys.get("cross", ())]


def categories(rows, **sizes):
    return {name: RANDOM.integers(0, size, rows) for name, size in sizes.items()}


def as_text(columns, logit):
    label = (RANDOM.random(len(logit)) < 1 / (1 + np.exp(-logit))).astype(int)
    return {name: [f"v{x}" for x in values] for name, values in columns.items()} | {"y": label}


def test_the_crosses_that_carry_signal_are_found_and_no_others():
    x = categories(20_000, user=60, item=40, a=3, b=4, noise=500, other=8)
    alone = RANDOM.normal(size=60)[x["user"]] + x["other"] / 8
    assert crosses(proposed(as_text(x, alone / 2))) == []
    together = RANDOM.normal(0, 1.5, (60, 40))[x["user"], x["item"]] + (x["a"] == x["b"])
    found = crosses(proposed(as_text(x, alone / 2 + together)))
    assert found[0] == (["user", "item"], "target")
    assert (["a", "b"], "onehot") in found
    assert not any("noise" in members for members, _ in found)


def test_where_a_few_columns_interact_all_pairs_of_those_that_matter_are_proposed():
    x = categories(20_000, user=60, item=40, shop=50, noise=70)
    logit = RANDOM.normal(0, 1.5, (60, 40))[x["user"], x["item"]] + RANDOM.normal(size=50)[x["shop"]]
    pairs = [members for members, _ in crosses(proposed(as_text(x, logit))) if len(members) == 2]
    assert pairs == [["user", "item"], ["user", "shop"], ["item", "shop"]]


def test_held_out_labels_do_not_choose_crosses():
    x = categories(30_000, a=4, b=4, c=4) | {"row": np.arange(30_000)}
    day = RANDOM.integers(0, 30, 30_000)
    columns = as_text(x, 4.0 * (day >= 25) * ((x["a"] == x["b"]) - 0.25))
    assert (["a", "b"], "onehot") in crosses(proposed(columns))
    assert crosses(proposed(columns | {"day": [f"2024-05-{number + 1:02d}" for number in day]})) == []


@pytest.mark.parametrize(
    ("values", "loss"),
    [
        (RANDOM.poisson(0.3, 3000), "poisson"),
        ((RANDOM.random(3000) < 0.1) * RANDOM.gamma(2, 40, 3000).round(2), "tweedie"),
        (RANDOM.lognormal(3, 1.5, 3000), "tweedie"),
        (RANDOM.lognormal(3, 1.5, 3000) - 5, None),
        (RANDOM.uniform(0, 100, 3000), None),
    ],
)
def test_a_label_that_is_never_negative_and_mostly_zero_or_heavy_tailed_gets_its_own_loss(values, loss):
    settings = proposed({"x": RANDOM.normal(size=3000), "y": values}).label.settings
    assert (settings["task"], settings.get("loss")) == ("regression", loss)


def test_ids_with_statistics_learn_slowly_and_only_counts_keep_their_buckets():
    x = categories(3000, user=300, site=5)
    numbers = {"visits": RANDOM.lognormal(3, 1.5, 3000).round().astype(int), "heat": RANDOM.normal(size=3000)}
    encodings = proposed(as_text(x, x["site"] / 5) | numbers).recipe.encodings
    assert [("optimizer" in own) for name in x for own in encodings[name]] == [True, False]
    assert [[own["encoding"] for own in encodings[name]] for name in numbers] == [["numeric", "bucketize"], ["numeric"]]


def test_a_triple_is_proposed_only_if_it_explains_much():
    x = categories(40_000, user=40, a=2, b=2)
    habit, parity = RANDOM.normal(size=(40, 2))[x["user"], x["a"]], RANDOM.choice([-1, 1], 40)[x["user"]]
    twist = parity * (2 * (x["a"] == x["b"]) - 1)
    for strength, expected in ((0.17, False), (1, True)):
        found = crosses(proposed(as_text(x, habit / 6 + strength * twist)))
        assert (["user", "a"], "target") in found
        assert ((["user", "a", "b"], "target") in found) == expected


def test_a_cross_that_only_repeats_a_stronger_one_is_left_out():
    x = categories(30_000, user=200, item=50, noise=40)
    x["region"] = x["user"] // 2
    labels = RANDOM.normal(size=(100, 50))[x["region"], x["item"]] + RANDOM.normal(size=30_000)
    pairs, _ = find_crosses(x, [], labels)
    assert [pair.members for pair in pairs] == [("item", "region")]


def test_an_id_whose_rows_come_in_bursts_gets_no_embedding():
    order = np.arange(6000) // 10
    x = {"customer": RANDOM.integers(0, 300, 600)[order], "item": RANDOM.integers(0, 100, 6000)}
    times = {"at": np.datetime64("2024-01-01T00:00") + order * np.timedelta64(4, "h")}
    encodings = proposed(as_text(x, x["item"] / 100) | times).recipe.encodings
    assert [len(encodings[name]) for name in x] == [0, 1]
