"""What each encoding means, and that it means the same in Spark's tasks and in `predict`."""

import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkwide import Job, JobError
from sparkwide.dataset.parquet import read_split
from sparkwide.dataset.stage import encode
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import resolve
from sparkwide.encodings.split_hash import buckets_for
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.inference.rows import raw_columns
from sparkwide.spark import session, sql
from sparkwide.tasks.binary import Binary
from sparkwide.values.spelling import Spelling
from sparkwide.values.text import cross_members, cross_text, literal_text
from tests import generated


def encoder_of(arrays=(), spelling=None, **feature):
    job = Job.of(workdir="unused", label={"column": "y"}, features=[{"columns": ["x"]} | feature])
    return Encoder(features=resolve(job, ["x"], arrays), targets=(Binary(),), spellings={"x": spelling or Spelling()})


def stored(encoder, rows):
    """The first feature's stored values, with a bad row's problem in place of its value."""
    columns = raw_columns(encoder, rows)
    values = encoder.encode(columns, Vocabularies({})).column(0).to_pylist()
    return [columns.checks.problems.get(row, value) for row, value in enumerate(values)]


def ids_of(values, **feature):
    rows = pa.table({"x": values})
    return stored(encoder_of(["x"] * pa.types.is_list(rows["x"].type), **feature), rows)


def test_split_hashes_have_their_golden_values():
    parts = np.array(ids_of(["3", "a", ""], encoding="split_hash", buckets=32)) - [0, 8, 16, 24]
    assert parts.tolist() == [[6, 2, 6, 4], [6, 1, 4, 3], [6, 7, 0, 1]]


def test_split_hash_widths():
    assert [buckets_for(n) for n in (7, 64, 65, 10_000)] == [32, 32, 36, 400]
    with pytest.raises(JobError, match="Use hash"):
        encoder_of(encoding="split_hash", distinct=65_536**2 + 1)


def test_hash_is_the_unsigned_remainder_and_missing_has_its_own_id():
    texts = ["a", "", "null", "7", "007"]
    assert ids_of([*texts, None], buckets=999_983) == [
        *(xxhash.xxh64_intdigest(t.encode()) % 999_983 for t in texts),
        999_983,
    ]


def test_one_id_in_any_type_is_one_value():
    assert len({ids_of([value], buckets=10**9)[0] for value in (3, 3.0, "3", "3.0", Decimal("3.00"))}) == 1
    assert [literal_text(x) for x in (1e7, 0.1, np.float32(0.1), 1e-5, 1e30)] == [
        "10000000",
        "0.1",
        "0.1",
        "0.00001",
        "1.00000000000000e+30",
    ]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.none() | st.text("-:0123ab", max_size=4), min_size=2, max_size=4))
def test_a_cross_can_be_taken_apart_so_no_two_collide(members):
    assert cross_members(cross_text([pa.array([member], pa.string()) for member in members])[0].as_py()) == members


def test_bags_keep_their_newest_items_and_mask_the_missing():
    bags = [[1, 2], [3], [], None, [4, None, 5], list(range(10_000))]
    assert ids_of(bags, encoding="ids", buckets=10_000, max_length=3) == [
        [1, 2],
        [3],
        [],
        [],
        [4, -1, 5],
        [9997, 9998, 9999],
    ]


@pytest.mark.parametrize("wrong", [5, -2])
def test_an_id_outside_its_table_is_named(wrong):
    problem = f"has '{wrong}' in column 'x', whose ids must lie between 0 and 4"
    assert ids_of([0, wrong, -1], encoding="ids", buckets=5) == [0, problem, 5]


def test_an_edge_starts_its_bucket():
    assert ids_of([-math.inf, 0.5, 1, 9, 10, None, math.nan], encoding="bucketize", edges=[1, 10]) == [
        0,
        0,
        1,
        1,
        2,
        3,
        3,
    ]


def test_an_instant_is_read_in_the_stored_zone_and_a_wall_clock_as_it_stands():
    times = ["2024-07-01T22:30:00Z", "2024-01-01 22:30+00:00", "2024-07-01 22:30", None]
    assert ids_of(times, encoding="time", parts="hour", timezone="Europe/Berlin") == [0, 23, 22, 24]
    assert ids_of([14102107], encoding="time", parts="hour", time_format="%y%m%d%H") == [7]


def awkward_rows(count, seed):
    random = np.random.default_rng(seed)

    def mixed(special, ordinary, kind=None):
        values = [*special, None, *ordinary][:count]
        return pa.array([values[index] for index in random.permutation(count)], kind)

    def drawn(*choices):
        return [choices[index] for index in random.integers(0, len(choices), count)]

    floats = random.normal(size=count) * 10.0 ** random.integers(-12, 25, count)
    special = [0.0, -0.0, 1e7, 0.1, 2e-3, 2e23, 2.0**63, -(2.0**63), 1e-9, 1e30, math.nan, math.inf, -math.inf]
    instants = [
        datetime(1990, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(x)) for x in random.integers(0, 2 * 10**15, count)
    ]
    lengths = random.integers(0, 6, count)
    return pa.table(
        {
            "row": np.arange(count),
            "y": np.arange(count) % 2,
            "text": mixed(
                ["", "null", "3.0", "-3.0", "3.00", "a.0", "1.0\n", "007", " é😀", "'\\"], drawn(*"abcdefgh")
            ),
            "long": mixed([2**63 - 101, -(2**63)], random.integers(-50, 50, count).tolist()),
            "double": mixed(special, floats),
            "float": mixed(special, floats, pa.float32()),
            "decimal": mixed(
                [Decimal(100), Decimal(0)],
                [Decimal(int(x)) / 1000 for x in random.integers(-9999, 9999, count)],
                pa.decimal128(20, 3),
            ),
            "flag": mixed([], drawn(True, False)),
            "bytes": mixed([b""], drawn(b"\x00\xff", b"ab")),
            "day": mixed([date(2020, 12, 31), date(2021, 1, 3)], [time.date() for time in instants]),
            "instant": mixed([datetime(2024, 3, 31, 1, tzinfo=UTC)], instants, pa.timestamp("us", "UTC")),
            "wall": mixed([datetime(2024, 3, 10, 2, 30)], [time.replace(tzinfo=None) for time in instants]),
            "iso": mixed(
                ["2024-3-1", "2024-03-10 02:30", "2024-03-31T01:00Z", "2024-01-01 23:59:59 +0530", "NA"],
                [t.isoformat() for t in instants],
            ),
            "german": mixed([""], [time.strftime("%d.%m.%Y %H:%M") for time in instants]),
            "millis": mixed([0], [int(time.timestamp() * 1000) for time in instants]),
            "number": mixed(["NA", "?", " 5 ", "+1e3", ".5", "-inf", "nan"], map(str, floats.tolist())),
            "bag": mixed([[None, 1], [-1]], [random.integers(0, 9, n).tolist() for n in lengths]),
            "ids": [random.integers(0, 9, n).tolist() for n in lengths],
            "weights": [random.normal(size=n).tolist() for n in lengths],
            "tags": mixed(["", "a||b", " a | 3.0"], drawn("a|b", "c")),
        }
    )


EVERY_PART = ["minute", "hour", "dayofweek", "day", "week", "month", "quarter", "dayofyear"]
SINGLES = ["text", "long", "double", "float", "decimal", "flag", "bytes", "day", "instant", "wall"]
EVERY_ENCODING = [
    {"columns": SINGLES, "buckets": 1_999_993},
    {"columns": ["text"], "encoding": "onehot", "min_count": 2, "max_size": 5},
    {"columns": ["text"], "encoding": "split_hash", "buckets": 262_144},
    {"columns": ["double", "number", "flag"], "encoding": "numeric"},
    {"columns": ["float", "number"], "encoding": "bucketize"},
    {"columns": ["instant", "day"], "encoding": "time", "parts": EVERY_PART, "timezone": "Australia/Lord_Howe"},
    {"columns": ["wall", "iso"], "encoding": "time", "timezone": "Europe/Berlin"},
    {"columns": ["german"], "encoding": "time", "time_format": "%d.%m.%Y %H:%M"},
    {"columns": ["millis"], "encoding": "time", "unit": "ms", "timezone": "America/New_York"},
    {"columns": ["bag"], "encoding": "onehot", "max_length": 3, "padding": -1, "max_size": 6},
    {"columns": ["ids"], "encoding": "ids", "values": "weights", "max_length": 4},
    {"columns": ["tags"], "separator": "|", "buckets": 97},
    {"cross": ["text", "long", "instant.hour"], "buckets": 1_999_993},
]


@pytest.mark.parametrize(("seed", "ansi", "zone"), [(0, "true", "America/New_York"), (1, "false", "Asia/Kolkata")])
def test_tasks_and_predict_encode_alike(spark, tmp_path, seed, ansi, zone):
    rows = awkward_rows(1500, seed)
    job = Job.of(
        workdir=str(tmp_path),
        input={"path": generated.write(rows, tmp_path / "rows.parquet"), "keys": ["row"]},
        label={"column": "y"},
        split={"valid": 0, "test": 0.9},
        features=EVERY_ENCODING,
    )
    with session.settings(spark, {"spark.sql.ansi.enabled": ansi, "spark.sql.session.timeZone": zone}):
        encoded = encode(spark, job)
    by_spark = sql.collect_arrow(read_split(spark, encoded, "test").frame)
    raw = rows.take([key["row"] for key in by_spark["carried"].to_pylist()])
    by_arrow = encoded.encoder.encode(raw_columns(encoded.encoder, raw), encoded.vocabularies)
    assert len(raw) > 1000
    for feature in encoded.encoder.features:
        for column in filter(None, (feature.stored, feature.stored_values)):
            values = raw[feature.columns[0]].to_pylist()
            pairs = zip(values, by_spark[column].to_pylist(), by_arrow[column].to_pylist(), strict=True)
            assert [pair for pair in pairs if repr(pair[1]) != repr(pair[2])] == [], feature.name


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)), min_size=1, max_size=20),
    st.sampled_from(["Europe/Berlin", "Australia/Lord_Howe", "America/St_Johns"]),
)
def test_the_parts_of_a_time_are_pythons(instants, zone):
    local = [instant.astimezone(ZoneInfo(zone)) for instant in instants]
    expected = {
        "minute": [time.minute for time in local],
        "hour": [time.hour for time in local],
        "week": [time.isocalendar().week for time in local],
        "dayofyear": [time.timetuple().tm_yday for time in local],
    }
    written = [instant.astimezone(timezone(-timedelta(hours=3, minutes=30))).isoformat() for instant in instants]
    for part, values in expected.items():
        for column in (instants, written):
            assert ids_of(column, encoding="time", parts=part, timezone=zone) == values


def test_the_hour_follows_a_change_of_the_clocks():
    around = ["2024-03-31T00:59:59Z", "2024-03-31T01:00:00Z", "2040-07-01T12:00Z"]
    assert ids_of(around, encoding="time", parts="hour", timezone="Europe/Berlin") == [1, 3, 14]


@pytest.mark.parametrize(
    ("value", "keys"),
    [
        ("5 Jan 2024 7:30 PM", {"time_format": "%d %b %Y %I:%M %p"}),
        ("JANUARY 05, 24 19:30", {"time_format": "%B %d, %y %H:%M"}),
        (45296.8125, {"unit": "spreadsheet", "timezone": "Asia/Tokyo"}),
    ],
)
def test_times_as_people_write_them(value, keys):
    found = [ids_of([value], encoding="time", parts=part, **keys)[0] for part in ("dayofyear", "hour", "minute")]
    assert found == [5, 19, 30]


@pytest.mark.parametrize("text", ["2024-02-30", "2024-13-01", "2024-01-01 24:00", "2024-01-01Z", "soon"])
def test_what_is_no_time_is_a_bad_row(text):
    assert "which must hold times" in ids_of([text], encoding="time")[0]


def test_amounts_are_numbers_once_their_symbols_are_named():
    amounts = ["$5,067.25", "-$3", "($1,200)", "16.5 %", "12KG", "7", "$1,23", "n/a"]
    *numbers, problem, missing = ids_of(amounts, encoding="numeric", symbols=["$", "%", "kg"])
    assert (numbers, math.isnan(missing)) == ([5067.25, -3, -1200, 16.5, 12, 7], True)
    assert problem == "has '$1,23' in column 'x', which must hold numbers"
    assert ids_of(["1.234,5 €", "1 234 €"], encoding="numeric", symbols="€", decimal=",") == [1234.5, 1234]


def test_one_word_in_several_spellings_can_be_one_category():
    spellings = ["Tromsö Straße", "tromso\u0308  STRASSE ", "\uff34romsö\u00a0strasse"]
    assert len(set(ids_of(spellings, buckets=10**9))) == 3
    assert len(set(ids_of(spellings, buckets=10**9, normalize=True))) == 1


@pytest.mark.parametrize(
    ("written", "separator", "items"),
    [
        (["[1, 2]", "{1,2}", "(1, 2)", "1,2", " [1.0,2] "], ",", ["1", "2"]),
        (["[1 2]", "[ 1\n 2]", "[1. 2.]", "1  2"], " ", ["1", "2"]),
        (['["a, b", "\\u00e9", null]', "['a, b', 'é', None]", '{"a, b",é,NULL}'], ",", ["a, b", "é", None]),
        (["[]", "{}", "", None], ",", []),
        (["[a]|(b)"], "|", ["[a]", "(b)"]),
    ],
)
def test_a_list_may_be_written_as_programs_write_it(written, separator, items):
    (expected,) = ids_of(pa.array([items], pa.list_(pa.string())), buckets=10**9)
    assert ids_of(written, separator=separator, buckets=10**9) == [expected] * len(written)


def test_a_literal_column_keeps_the_rules_of_the_first_release():
    def hashed(*texts):
        return [xxhash.xxh64_intdigest(text.encode()) % 10**9 for text in texts]

    old = {"spelling": Spelling(is_literal=True), "buckets": 10**9}
    assert ids_of([True], **old) + ids_of([b"ab"], **old) == hashed("true", "6162")
    assert ids_of(["True", "0.50", "3.0"], **old) == hashed("True", "0.50", "3")
    assert ids_of(["[1, 2]"], separator=",", **old) == [hashed("[1", "2]")]


def test_an_accent_is_the_same_in_either_unicode_form_beside_bytes_that_are_no_text():
    cut_short = pa.array([b"Z\xc3", "Z\u00fcrich".encode(), "Zu\u0308rich".encode()]).view(pa.string())
    encoder = encoder_of(spelling=Spelling(kind="text"), buckets=10**9)
    wanted = [xxhash.xxh64_intdigest(text) % 10**9 for text in (b"Z\xc3", b"Z\xc3\xbcrich", b"Z\xc3\xbcrich")]
    assert stored(encoder, pa.table({"x": cut_short})) == wanted


def test_one_infinity_does_not_change_how_a_column_is_scaled():
    values, (feature,) = np.random.default_rng(0).normal(5, 2, 300), encoder_of(encoding="numeric").features
    encoded = np.array(ids_of([*values, math.inf], encoding="numeric"), np.float32)
    (scaling,), (without,) = (feature.scaled_to(x[:, None]).scalings for x in (encoded, encoded[:-1]))
    assert scaling.changed(quantiles=()) == without.changed(quantiles=())
    assert not scaling.log
