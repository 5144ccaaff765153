"""What `init` makes of a sample. No Spark is started."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from sparkwide.advice.proposal import propose
from sparkwide.advice.sample import Sample
from sparkwide.config import Source
from sparkwide.errors import DataError, JobError
from tests.advice.support import proposed

ROWS = 2000
RANDOM = np.random.default_rng(0)
Y, NOISE, CODES = RANDOM.integers(0, 2, ROWS), RANDOM.normal(size=ROWS), RANDOM.integers(0, 100, ROWS)
TIMES = [datetime(2024, 1, 1) + timedelta(hours=3 * row) for row in range(ROWS)]
HEADERLESS = {"header": False}


def use_of(values, name="x", y=Y):
    return proposed({name: values, "noise": NOISE, "y": y}).uses[name]


def encodings(use):
    return [encoding["encoding"] for encoding in use.encodings]


def typed(columns, kind="parquet", rows=ROWS):
    sample = Sample(pa.table({"noise": NOISE, "y": Y} | columns), rows, format=kind)
    return propose(sample, Source(path=("data",)), "y")


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        (["0", "1.0"], {"task": "binary"}),
        (["-1", "+1"], {"task": "binary"}),
        (["True", "false"], {"task": "binary"}),
        (["Yes", "yes", "No"], {"task": "binary", "positive": ["Yes"], "negative": ["No"]}),
        (["ja", "ja", "nein", "NA"], {"task": "binary", "positive": ["ja"], "negative": ["nein"]}),
        ([">50K", ">50K.", "<=50K"], {"task": "binary", "positive": [">50K.", ">50K"], "negative": ["<=50K"]}),
        (["ham", "ham", "spam"], {"task": "binary", "positive": ["spam"], "negative": ["ham"]}),
        (["1", "1", "2"], {"task": "binary", "positive": ["2"], "negative": ["1"]}),
        (["none", "low", "high"], {"task": "multiclass"}),
        ([1, 2, 3, 4, 5], {"task": "multiclass"}),
        ([0.5, 1, 1.5], {"task": "regression"}),
        (["0,5", "1,5", "2,5"], {"task": "regression"}),
        (range(40), {"task": "regression"}),
    ],
)
def test_the_task_and_the_positive_label(labels, settings):
    found = proposed({"noise": NOISE, "y": np.resize(labels, ROWS)}).label.settings
    assert {key: sorted(v) if isinstance(v, list) else v for key, v in found.items()} == {"column": "y"} | {
        key: sorted(v) if isinstance(v, list) else v for key, v in settings.items()
    }


def test_the_user_overrules_the_task():
    data = {"noise": NOISE, "y": np.resize([1, 2, 3], ROWS)}
    assert proposed(data, task="regression").label.settings["task"] == "regression"
    assert proposed(data, positive=["3"]).label.settings == {"column": "y", "task": "binary", "positive": ["3"]}


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["a"], {}, "has only 'a'"),
        (["a", "b"], {"positive": ["c"]}, "never has 'c'. It has 'a', 'b'"),
        (["a", "b", "c"], {"task": "binary"}, "Say with --positive"),
        (["a", "b", "c"], {"task": "regression"}, "Regression needs numbers"),
        ([f"u{row}" for row in range(ROWS)], {}, "more than 1,000 classes"),
    ],
)
def test_labels_that_cannot_work(labels, options, message):
    with pytest.raises((JobError, DataError), match=message):
        proposed({"noise": NOISE, "y": np.resize(labels, ROWS)}, **options)


@pytest.mark.parametrize(("label", "name"), [("c3", "c3"), ("3", "c3"), ("-1", "c3"), ("last", "c3"), ("won", "won")])
def test_the_label_of_a_headerless_file(label, name):
    proposal = proposed({"c1": NOISE, "c2": CODES, "c3": Y}, label, dialect=HEADERLESS)
    assert proposal.label.settings["column"] == name
    assert proposal.input["columns"] == ["c1", "c2", name]
    assert any("is taken to be column 3" in warning for warning in proposal.warnings) == (label == "won")


@pytest.mark.parametrize(("first", "label"), [(1 - Y, "label"), (NOISE, "c4"), (NOISE, "4")])
def test_an_unclear_label_lists_the_columns(first, label):
    with pytest.raises(JobError, match=r"(?s)--columns.*'c2': 'left', 'right'"):
        proposed({"c1": first, "c2": np.resize(["left", "right"], ROWS), "c3": Y}, label, dialect=HEADERLESS)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (NOISE, ["numeric", "bucketize"]),
        (np.where(CODES < 20, "?", np.where(CODES < 40, "NA", NOISE.astype(str))), ["numeric", "bucketize"]),
        (CODES, ["numeric", "bucketize"]),
        (RANDOM.choice(10**7, ROWS, replace=False), ["numeric", "bucketize"]),
        (CODES % 5, ["onehot"]),
        ([f"{code:03}" for code in CODES], ["onehot"]),
        ([str(10**19 + int(code)) for code in CODES], ["onehot"]),
        (np.where(CODES < 50, "x", None), ["onehot"]),
        (["x"] * ROWS, []),
        ([None] * ROWS, []),
    ],
)
def test_encodings(values, expected):
    use = use_of(values)
    assert encodings(use) == expected
    assert not use.is_key


def test_whole_numbers_are_codes_by_their_name_or_by_their_effect():
    assert encodings(use_of(CODES, "shop_id")) == ["onehot"]
    assert encodings(use_of(CODES, "paid")) == ["numeric", "bucketize"]
    assert encodings(use_of(CODES, y=CODES % 2 + NOISE[::-1])) == ["numeric", "bucketize", "onehot"]
    assert encodings(use_of(CODES, y=CODES / 30 + NOISE[::-1])) == ["numeric", "bucketize"]


@pytest.mark.parametrize("form", ["{}", "{:06}", "1000000000000000{:04}", "order-{}"])
def test_row_ids_become_keys_even_where_the_rows_are_sorted_by_label(form):
    proposal = proposed({"x": map(form.format, range(ROWS)), "noise": NOISE, "y": np.sort(Y)})
    assert proposal.input["keys"] == ["x"]
    assert not proposal.uses["x"].encodings
    assert not proposal.warnings


def test_a_few_repeats_in_a_sample_of_much_data_are_no_row_id():
    users = {"user": [f"u{row % (ROWS - 5)}" for row in range(ROWS)]}
    assert typed(users).uses["user"].is_key
    assert not typed(users, rows=10**8).uses["user"].is_key


def test_a_key_may_not_clash_with_the_predictions():
    assert proposed({"model_id": range(ROWS), "noise": NOISE, "y": Y}).input["keys"] == ["noise"]


@pytest.mark.parametrize(
    ("write", "settings"),
    [
        (datetime.isoformat, {}),
        ("{:%d.%m.%Y %H:%M}".format, {"time_format": "%d.%m.%Y %H:%M"}),
        ("{:%m/%d/%y %H:%M:%S}".format, {"time_format": "%m/%d/%y %H:%M:%S"}),
        ("{:%y%m%d%H}".format, {"time_format": "%y%m%d%H"}),
        ("{:%Y%m%d%H}".format, {"time_format": "%Y%m%d%H"}),
        ("{:%d %b %Y %H:%M}".format, {"time_format": "%d %b %Y %H:%M"}),
        ("{:%B %-d, %Y %-I:%M %p}".format, {"time_format": "%b %d, %Y %I:%M %p"}),
        (lambda time: (time - datetime(1899, 12, 30)) / timedelta(days=1), {"unit": "spreadsheet"}),
        (lambda time: int(time.timestamp()), {"unit": "s"}),
        (lambda time: int(time.timestamp()) * 1000, {"unit": "ms"}),
        (lambda time: int(time.timestamp()) * 10**6, {"unit": "us"}),
    ],
)
def test_times(write, settings):
    proposal = proposed({"at": map(write, TIMES), "y": Y})
    assert proposal.uses["at"].encodings == ({"encoding": "time", "parts": ["hour", "dayofweek"]} | settings,)
    assert (proposal.split["by"], proposal.split.get("time_format")) == ("time", settings.get("time_format"))


def test_day_and_month_are_never_guessed():
    proposal = proposed({"at": [f"{row % 12 + 1}/{row % 11 + 1}/2024" for row in range(ROWS)], "x": NOISE, "y": Y})
    assert '"%d/%m/%Y" or "%m/%d/%Y"' in proposal.left_out["at"]
    assert "the day or the month first" in proposal.warnings[0]
    assert proposal.split["by"] == "hash"


@pytest.mark.parametrize(
    "times",
    [
        np.resize(TIMES[::500], ROWS),
        [None, *TIMES[1:]],
        [time.replace(year=1940 + 4 * (time.day % 15)) for time in TIMES],
    ],
    ids=["four moments", "one missing", "births"],
)
def test_times_that_cannot_split(times):
    assert proposed({"at": times, "x": NOISE, "y": Y}).split["by"] == "hash"


def test_lists_and_typed_columns():
    uses = typed(
        {
            "tags": ["|".join("abc"[: code % 4]) for code in CODES],
            "seen": [list(range(code * 3)) for code in CODES],
            "vector": [[0.5]] * ROWS,
            "address": [{"city": "Ulm"}] * ROWS,
            "at": pa.array(TIMES, pa.timestamp("us", "UTC")),
            "flag": CODES < 50,
        }
    ).uses
    assert uses["tags"].encodings == ({"encoding": "onehot", "separator": "|", "pooling": "mean"},)
    assert uses["seen"].encodings[0]["max_length"] == 200
    assert [encodings(uses[name]) for name in ("vector", "address", "at", "flag")] == [
        ["vector"],
        [],
        ["time"],
        ["onehot"],
    ]


def test_sparse_formats():
    ids, weights = [[int(code), 200] for code in CODES], [[1.0, 0.5]] * ROWS
    libsvm = typed({"ids": ids, "values": weights}, "libsvm")
    assert libsvm.uses["ids"].encodings == ({"encoding": "ids", "values": "values"},)
    assert not libsvm.left_out
    assert encodings(typed({"ids": [[2**60]] * ROWS, "values": [[1.0]] * ROWS}, "tfrecord").uses["ids"]) == ["hash"]
    paddle = typed({"deep_ids": ids, "wide_ids": ids, "wide_values": weights}, "paddle").uses
    assert paddle["deep_ids"].encodings == ({"encoding": "ids", "use": "deep"},)
    assert paddle["wide_ids"].encodings == ({"encoding": "ids", "values": "wide_values", "use": "wide"},)


def test_free_text_stays_only_if_its_words_bear_on_the_label():
    assert not use_of([f"call number {row} was {code % 2}" for row, code in enumerate(CODES)]).encodings
    moods = np.where(Y + NOISE > 0.5, "good", "bad")
    assert use_of([f"call number {row} was {mood}" for row, mood in enumerate(moods)]).encodings[0]["separator"] == " "


@pytest.mark.parametrize(
    ("values", "y"),
    [
        (np.where(Y, "won", "lost"), Y),
        (np.where(Y, np.array(TIMES), None), Y),
        (NOISE[::-1], NOISE[::-1] > 1),
        (NOISE[::-1], np.exp(NOISE[::-1])),
    ],
    ids=["a copy", "present for positives only", "a threshold", "a function"],
)
def test_a_column_that_gives_the_label_away(values, y):
    proposal = proposed({"x": values, "noise": NOISE, "y": y})
    assert list(proposal.left_out) == ["x"]
    assert proposal.warnings[0].startswith("'x' gives the label away")


def test_a_strong_feature_is_kept_and_a_very_strong_one_is_questioned():
    strong, very_strong = (use_of(1 + np.where(flips > CODES, 1 - Y, Y)) for flips in (10, 1))
    assert (encodings(strong), strong.warning) == (["onehot"], None)
    assert encodings(very_strong) == ["onehot"]
    assert "almost determines the label" in very_strong.warning


@pytest.mark.parametrize("sign", [1, -1])
def test_two_columns_that_add_up_to_the_label(sign):
    other = CODES[::-1]
    assert set(proposed({"a": CODES, "b": other, "noise": NOISE, "y": CODES + sign * other}).left_out) == {"a", "b"}


def test_rare_flags_do_not_add_up_to_a_rare_label():
    rare = np.zeros((3, ROWS), int)
    rare[0, :4], rare[1, 4:8], rare[2, 8:12] = 1, 1, 1
    assert not proposed({"a": rare[0], "b": rare[1], "y": rare[2]}).left_out


def test_only_lasting_parts_of_the_dialect_are_written():
    dialect = {"delimiter": ";", "encoding": "cp1252", "skip_rows": 2, "multiline": True}
    commas = [f"{x:.2f}".replace(".", ",") for x in NOISE]
    assert proposed({"x": commas, "y": Y}, dialect=dialect).input == {
        "path": ["data.csv"],
        "delimiter": ";",
        "decimal": ",",
        "keys": ["x"],
    }
    assert proposed({"x": NOISE, "y": Y}).input == {"path": ["data.csv"], "keys": ["x"]}
    assert "decimal" not in proposed({"x": commas, "z": NOISE, "y": Y}, dialect=dialect).input


def test_an_unclear_decimal_mark_is_asked_for():
    data = {"x": [f"1,{code:03}" for code in CODES], "y": Y}
    with pytest.raises(DataError, match=r"input\.decimal"):
        proposed(data)
    assert proposed(data, source={"decimal": ","}).uses["x"].reason == "from 1 to 1.099"


def test_words_among_numbers():
    marked = proposed({"x": np.where(CODES < 20, "unknown", NOISE.astype(str)), "y": Y})
    assert marked.input["missing"] == ["unknown"]
    slipped = proposed({"x": ["12 kg", *NOISE[1:]], "y": [*Y[1:], None]})
    assert "missing" not in slipped.input
    assert slipped.warnings[:2] == [
        "About 1 row(s) have no valid label",
        "'x' has '12 kg' among its numbers",
    ]


def test_bad_rows_are_counted_for_the_whole_data():
    sound = {"x": NOISE.astype(str), "at": [time.isoformat() for time in TIMES]}
    assert typed(sound).bad_rows == 0
    faulty = {"x": ["12 kg", *sound["x"][1:]], "at": [*sound["at"][:-2], "soon", "soon"], "y": [0, None, *Y[2:]]}
    proposal = typed(faulty, rows=10 * ROWS)
    assert proposal.bad_rows == 10 + 20 + 10
    assert "'at' has 'soon' among its times" in proposal.warnings


def test_a_split_by_time_leaves_out_the_categories_that_move_on_with_it():
    data = {"month": [time.month for time in TIMES], "day": [time.day for time in TIMES], "y": Y}
    assert not proposed(data).left_out
    assert list(proposed(data | {"at": TIMES}).left_out) == ["month"]


@pytest.mark.parametrize(
    ("values", "encoding"),
    [(32, {"encoding": "onehot"}), (33, {"encoding": "onehot", "min_count": 5}), (10_001, {"encoding": "hash"})],
)
def test_a_category_is_encoded_by_its_number_of_values(values, encoding):
    y = np.random.default_rng(0).integers(0, 2, 3 * values)
    assert proposed({"x": [f"v{row % values}" for row in range(len(y))], "y": y}).uses["x"].encodings == (encoding,)


def test_nothing_to_learn_from():
    with pytest.raises(DataError, match=r"(?s)no column to learn from.*'x': constant"):
        proposed({"x": [1] * ROWS, "y": Y})


@pytest.mark.parametrize(("labels", "task"), [(CODES % 3, "ranking"), (Y, "binary"), (NOISE[::-1], "regression")])
def test_the_queries_of_libsvm_are_groups_and_no_feature(labels, task):
    proposal = typed({"qid": np.arange(ROWS) // 10, "y": labels}, "libsvm")
    assert proposal.label.settings == {"column": "y", "task": task, "group": "qid"}
    assert (proposal.split["key"], list(proposal.uses)) == (["qid"], ["noise"])


def test_years_of_two_digits_that_cross_1950_are_left_out():
    births = [f"25.12.{40 + code // 2}" for code in CODES]
    assert "century is unclear" in proposed({"born": births, "noise": NOISE, "y": Y}).left_out["born"]
