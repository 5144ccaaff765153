"""What each encoding means, and that Spark and Arrow mean the same."""

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkwide import DataError, Job, JobError
from sparkwide.dataset.parquet import read_split
from sparkwide.dataset.stage import encode
from sparkwide.encodings import arrow
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import resolve, split_hash_width
from sparkwide.encodings.vocabulary import load_vocabularies
from sparkwide.spark import session, sql
from sparkwide.tasks.binary import Binary
from sparkwide.values.text import cross_members, cross_text, text, value_text
from tests import generated


def ids_of(values, **feature):
    columns = values if isinstance(values, dict) else {"x": values}
    columns = {name: pa.array(column) for name, column in columns.items()}
    feature = feature if "cross" in feature else {"columns": ["x"]} | feature
    job = Job.of(workdir="unused", label={"column": "y"}, features=[feature])
    arrays = [name for name, column in columns.items() if pa.types.is_list(column.type)]
    encoder = Encoder(features=resolve(job, columns, arrays), targets=(Binary(),), derive={}, types={})
    return arrow.stored(encoder, arrow.tokens(encoder, columns), {}).column(0).to_pylist()


def test_split_hashes_have_their_golden_values():
    parts = np.array(ids_of(["3", "a", ""], encoding="split_hash", buckets=32)) - [0, 8, 16, 24]
    assert parts.tolist() == [[6, 2, 6, 4], [6, 1, 4, 3], [6, 7, 0, 1]]


def test_split_hash_widths():
    assert [split_hash_width(n, "x") for n in (7, 64, 65, 10_000)] == [32, 32, 36, 400]
    with pytest.raises(JobError, match="Use hash"):
        split_hash_width(65_536**2 + 1, "x")


def test_hash_is_the_unsigned_remainder_and_missing_has_its_own_id():
    texts = ["a", "", "null", "7", "007"]
    assert ids_of([*texts, None], buckets=999_983) == [
        *(xxhash.xxh64_intdigest(t.encode()) % 999_983 for t in texts),
        999_983,
    ]


def test_one_id_in_any_type_is_one_value():
    assert len({ids_of([value], buckets=10**9)[0] for value in (3, 3.0, "3", "3.0", Decimal("3.00"))}) == 1
    assert [value_text(x) for x in (1e7, 0.1, np.float32(0.1), 1e-5, 1e30)] == [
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
    with pytest.raises(DataError, match=f"'x' has the id {wrong}"):
        ids_of([0, wrong], encoding="ids", buckets=5)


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
def test_spark_and_arrow_encode_alike(spark, tmp_path, seed, ansi, zone):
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
    by_spark = sql.collect_arrow(read_split(spark, encoded, "test"))
    raw = rows.take([key["row"] for key in by_spark["carried"].to_pylist()])
    tokens = arrow.tokens(encoded.encoder, {name: raw[name].combine_chunks() for name in raw.column_names})
    by_arrow = arrow.stored(encoded.encoder, tokens, load_vocabularies(encoded.root, encoded.encoder))
    assert len(raw) > 1000
    for feature in encoded.encoder.features:
        for column in filter(None, (feature.stored, feature.stored_values)):
            values = raw[feature.columns[0]].to_pylist()
            pairs = zip(values, by_spark[column].to_pylist(), by_arrow[column].to_pylist(), strict=True)
            assert [pair for pair in pairs if repr(pair[1]) != repr(pair[2])] == [], feature.name


def test_a_dictionary_column_reads_as_its_values():
    assert text(pa.array(["a", None, "3.0"]).dictionary_encode()).to_pylist() == ["a", None, "3"]
