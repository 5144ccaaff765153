"""A line among the data that is no data gives the clean file's job, or a refusal that names the line."""

import numpy as np
import pytest

from sparkwide.errors import DataError
from tests.advice.support import command, proposed
from tests.sources.formats.support import listed, local_rows

ROWS = 200
RANDOM = np.random.default_rng(0)
PRICES = RANDOM.normal(20, 5, ROWS).round(2)
LABELS = {
    "binary": RANDOM.integers(0, 2, ROWS),
    "words": RANDOM.choice(["yes", "no"], ROWS),
    "classes": RANDOM.choice(["red", "green", "blue"], ROWS),
    "amounts": RANDOM.normal(50, 9, ROWS).round(2),
}


def table(labels, line=None):
    rows = [[row, f"s{row % 8}", PRICES[row], LABELS[labels][row]] for row in range(ROWS)]
    rows[100:100] = [line] if line else []
    return dict(zip(["id", "site", "price", "y"], zip(*rows, strict=True), strict=True))


def text_of(columns):
    return "".join(",".join(map(str, row)) + "\n" for row in (columns, *zip(*columns.values(), strict=True)))


@pytest.mark.parametrize(
    ("labels", "line"),
    [
        *((labels, ["no.", "name", "EUR", "unit"]) for labels in LABELS),
        *((labels, ["id", "site", "price", "y"]) for labels in LABELS),
        ("binary", [None, None, "EUR", "-"]),
        ("binary", [None, None, None, "0/1"]),
        ("binary", [None, None, PRICES.sum(), LABELS["binary"].sum()]),
        ("binary", [None, "Average", PRICES.mean(), 0.45]),
        ("amounts", ["Subtotal", None, 17, 480.5]),
        ("amounts", [None, "Total", 17, 480.5]),
        ("amounts", [None, None, PRICES.sum(), LABELS["amounts"].sum()]),
    ],
)
def test_a_line_with_an_odd_label_is_refused(labels, line):
    with pytest.raises(DataError, match="Remove it"):
        proposed(table(labels, line))


@pytest.mark.parametrize("line", [["# checked by hand", None, None, None], [None, "Total", PRICES.sum(), None]])
def test_a_line_with_no_label_changes_no_column(line):
    clean, odd = proposed(table("binary")), proposed(table("binary", line))
    assert (odd.uses, odd.input, odd.label.settings) == (clean.uses, clean.input, clean.label.settings)
    assert odd.bad_rows == 1


def test_rare_values_are_still_data():
    assert proposed(table("classes", [ROWS, "Total", 3.5, "pink"])).label.settings["task"] == "multiclass"
    assert proposed(table("binary", [ROWS, "s1", 3.5, 7]), task="multiclass").label.settings["task"] == "multiclass"
    claims = {"price": PRICES, "y": [2, *(int(row % 9 == 0) for row in range(1, ROWS))]}
    spent = {"price": PRICES, "y": [row * 1.01 * (row % 30 == 0) for row in range(ROWS)]}
    visits = {"price": PRICES, "y": [12, 15, *(row % 10 for row in range(2, ROWS))]}
    assert [proposed(data).label.settings["task"] for data in (claims, spent, visits)] == ["regression"] * 3


def test_units_and_repeated_headers_are_bad_rows_for_any_job(tmp_path):
    header, body = text_of(table("classes")).split("\n", 1)
    (tmp_path / "a.csv").write_text(f"{header}\nno.,name,EUR,colour\n{body}\ufeff{header}\nno.,name,EUR,colour\n{body}")
    faults = {n: row for n, row in enumerate(local_rows(listed(tmp_path / "a.csv")[0])) if isinstance(row, str)}
    assert list(faults) == [0, ROWS + 1, ROWS + 2]
    assert ["units" in faults[0], faults[ROWS + 1]] == [True, "repeats the header"]


def test_init_names_the_line(spark, tmp_path):
    data, arguments = tmp_path / "a.csv", ("--label", "y", "-o", tmp_path / "job.toml")
    data.write_text(text_of(table("binary", ["no.", "name", "EUR", "yes/no"])))
    with pytest.raises(DataError, match=r"a\.csv, row 101 \(line 102\), is no data"):
        command("init", data, *arguments)
    data.write_text(text_of(table("binary")).replace("\n", "\nno.,name,EUR,yes/no\n", 1))
    command("init", data, *arguments)
    written = (tmp_path / "job.toml").read_text()
    assert all(part in written for part in ("a.csv, row 1 (line 2)", 'task = "binary"', 'keys = ["id"]'))
