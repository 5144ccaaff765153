"""`init` keeps out the columns that will not be known when a prediction is made."""

import numpy as np
import pytest

from tests.advice.support import proposed

ROWS = 4000
RANDOM = np.random.default_rng(0)
TASTE = RANDOM.normal(size=ROWS)
CLICK = (RANDOM.random(ROWS) < 1 / (1 + np.exp(1 - TASTE))).astype(int)


def left_out(columns, label="is_click", **options):
    return proposed({"taste": TASTE, label: CLICK} | columns, label, **options).left_out


@pytest.mark.parametrize("counter", [np.arange(ROWS), RANDOM.integers(1, 90, ROWS).cumsum()])
def test_a_counter_is_no_feature_and_the_same_numbers_in_another_order_may_be(counter):
    assert list(left_out({"n": counter, "amount": RANDOM.permutation(counter) * 7})) == ["n"]


def test_other_outcomes_are_known_by_their_names_and_counts_of_earlier_ones_stay():
    seconds = (CLICK * 20 + RANDOM.gamma(1, 10, ROWS)).round()
    liked = RANDOM.random(ROWS) < 0.02 + 0.1 * CLICK
    columns = {"playTimeMs": seconds, "is_like": liked, "likes_7d": liked, "prev_click": liked, "weight": seconds}
    found = left_out(columns | {"is_share": RANDOM.integers(0, 2, ROWS)})
    assert list(found) == ["playTimeMs", "is_like"]
    assert "another outcome" in found["is_like"]


def test_a_later_step_of_a_funnel_is_known_whatever_its_name():
    step = CLICK * (RANDOM.random(ROWS) < 0.7)
    assert list(left_out({"a": step, "b": step ^ (RANDOM.random(ROWS) < 0.1)}, "y")) == ["a"]


def test_excluded_columns_are_in_no_feature():
    proposal = proposed({"taste": TASTE, "y": CLICK, "Later": TASTE.round()}, exclude=["later"])
    assert proposal.left_out == {"Later": "excluded"}
    assert {name for block in proposal.features for name in block["columns"]} == {"taste"}


def test_a_ranking_holds_out_whole_groups():
    columns = {
        "query": np.arange(ROWS) // 8,
        "taste": TASTE,
        "y": np.digitize(TASTE + RANDOM.normal(size=ROWS), [0, 1]),
    }
    proposal = proposed(columns, task="ranking", group="Query")
    assert proposal.label.settings == {"column": "y", "task": "ranking", "group": "query"}
    assert (proposal.split["key"], list(proposal.uses)) == (["query"], ["taste"])
