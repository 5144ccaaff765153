"""`init` sees what a person would in a column of text, and the keys that it writes give the encoder those values."""

import numpy as np
import pyarrow as pa
import pytest

from sparkwide.advice.proposal import propose
from sparkwide.advice.sample import Sample
from sparkwide.config import Feature, Source
from sparkwide.encodings.registry import ENCODINGS
from sparkwide.errors import DataError
from sparkwide.values.checks import Checks
from sparkwide.values.column import Columns
from tests.advice.support import proposed

ROWS = 1000
RANDOM = np.random.default_rng(0)
Y, NOISE = RANDOM.integers(0, 2, ROWS), RANDOM.normal(size=ROWS)
AMOUNTS = RANDOM.normal(3000, 3000, ROWS).round(2)
BAGS = [RANDOM.choice(40, RANDOM.integers(1, 6), replace=False).tolist() for _ in range(ROWS)]


def use_of(texts, name="x"):
    return proposed({name: texts, "noise": NOISE, "y": Y}).uses[name]


def tokens(texts):
    """As the first encoding that `init` proposes reads them."""
    block = Feature(columns=["x"], **use_of(texts).encodings[0])
    is_bag = block.separator is not None
    (feature,) = ENCODINGS[block.encoding].of(block, name="x", stored="x", columns=["x"], is_bag=is_bag)
    columns = Columns({"x": pa.array(texts)}, Checks(len(texts)))
    found = feature.tokens(columns)["x"].to_pylist()
    assert not columns.checks.problems
    return found


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "write",
    [
        "${:,.2f}".format,
        "{:.2f}%".format,
        "{} kg".format,
        "{:.2f}m²".format,
        "CHF {:,.2f}".format,
        lambda x: f"{x:,.2f} €".replace(",", "\u202f").replace(".", ","),
        lambda x: german(f"{x:,.2f} €"),
        lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}",
        lambda x: f"-£{-x}" if x < 0 else f"£{x}",
    ],
)
def test_amounts(write):
    assert tokens(list(map(write, AMOUNTS))) == AMOUNTS.tolist()


def test_grouped_numbers_in_a_typed_file():
    sample = Sample(pa.table({"x": [f"{x:,.2f}" for x in AMOUNTS], "y": Y}), ROWS, format="parquet")
    assert propose(sample, Source(path=("d",)), "y").uses["x"].encodings[0] == {"encoding": "numeric", "decimal": "."}


def test_a_label_that_is_an_amount():
    label = proposed({"noise": NOISE, "y": [f"${x:,.2f}" for x in AMOUNTS]}).label
    assert label.settings == {"column": "y", "task": "regression", "symbols": ["$"], "decimal": "."}
    np.testing.assert_array_equal(label.values, AMOUNTS)


def test_amounts_in_doubt_name_the_key_that_decides():
    mixed = use_of([f"{abs(x)} {'kg' if x > 3000 else 'g'}" for x in AMOUNTS])
    assert (mixed.encodings, mixed.is_key) == ((), False)
    assert "symbols = ['g', 'kg']" in mixed.warning
    whole = [german(f"{abs(x):,.0f} €") for x in AMOUNTS]
    assert tokens(whole) == np.abs(AMOUNTS).round().tolist()
    assert use_of(whole).warning is None
    assert tokens([f"{abs(x) / 1000:.3f} kg" for x in AMOUNTS]) == [float(f"{abs(x) / 1000:.3f}") for x in AMOUNTS]
    unclear = {"x": [f"1,{row:03} kg" for row in range(ROWS)], "y": Y}
    with pytest.raises(DataError, match=r"'1,000 kg' in column 'x' .* Set input\.decimal"):
        proposed(unclear)
    assert proposed(unclear, source={"decimal": ","}).uses["x"].reason == "from 1 to 1.999"


@pytest.mark.parametrize(
    "write",
    [
        str,
        lambda bag: str(np.array(bag)),
        lambda bag: str(list(map(str, bag))),
        lambda bag: "{" + ",".join(map(str, bag)) + "}",
        *(lambda bag, mark=mark: mark.join(map(str, bag)) for mark in ("^", "|", "; ", ", ", " ", "\x02")),
    ],
)
def test_lists(write):
    assert tokens(list(map(write, BAGS))) == [list(map(str, bag)) for bag in BAGS]


def test_a_list_of_words():
    bags = [[f"tag {item}" for item in bag] for bag in BAGS]
    assert tokens(list(map(",".join, bags))) == bags


@pytest.mark.parametrize("form", ["Town {0}, Land {1}", "{0}{2}", '{{"size": {0}}}', "flat {0} floor {1}"])
def test_categories_that_only_look_like_lists_or_amounts(form):
    (encoding,) = use_of([form.format(row % 50, row % 5, "ABCDEF"[row % 6]) for row in range(ROWS)]).encodings
    assert (encoding["encoding"], encoding.get("separator")) == ("onehot", None)


def test_one_word_in_several_spellings():
    towns = np.resize(["Tromsø", "tromsø", "Tromsø ", "Ålesund", "A\u030alesund", "ÅLESUND"], ROWS).tolist()
    assert len(set(tokens(towns))) == 2
    assert "remove normalize = true" in use_of(towns).warning
    codes = np.resize(["aB3", "Ab3", "x", "X"], ROWS).tolist()
    assert len(set(tokens(codes))) == 4
    assert "set normalize = true" in use_of(codes).warning


@pytest.mark.parametrize(("name", "encoding"), [("userid", "onehot"), ("jobid", "onehot"), ("max_bid", "numeric")])
def test_a_name_that_marks_a_code(name, encoding):
    assert use_of(np.arange(ROWS) % 300 * 3571, name).encodings[0]["encoding"] == encoding


@pytest.mark.parametrize("name", ["__index_level_0__", "Unnamed: 0", "index", "c1"])
def test_a_saved_index_is_a_key_and_no_feature(name):
    table = pa.table({name: RANDOM.choice(20 * ROWS, ROWS, replace=False), "noise": NOISE, "y": Y})
    proposal = propose(Sample(table, ROWS, index_columns=("c1",)), Source(path=("d",)), "y")
    assert (list(proposal.left_out), proposal.input["keys"]) == ([name], [name])


def test_without_a_row_id_the_features_come_back_with_the_predictions():
    proposal = proposed({"a": Y[::-1], "same": [1] * ROWS, "noise": NOISE, "y": Y})
    assert proposal.input["keys"] == ["a", "noise"]
    assert "No column is a row id" in proposal.keys_note
