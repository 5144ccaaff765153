"""One meaning for each value: every type that it may arrive in, against every encoding, alone and in a batch."""

import math
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkwide
from sparkwide import DataError, Job
from sparkwide.dataset.stage import encode
from sparkwide.inference.scoring.stage import score
from tests import generated
from tests.encodings.test_encodings import encoder_of, stored
from tests.running import changed, train_here

TEXTS = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()]
INTEGERS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
FRACTIONS = [pa.float32(), pa.float64()]
DECIMALS = [pa.decimal128(9, 2), pa.decimal128(20, 6), pa.decimal256(50, 3)]
LISTS = [pa.list_(pa.int32()), pa.large_list(pa.uint8()), pa.list_(pa.float64()), pa.list_view(pa.int64())]
UNITS = ("s", "ms", "us", "ns")
NOON, IDS = [datetime(2024, 7, 1, 12, 30), datetime(2024, 1, 5, 23)], [uuid.UUID(int=1), uuid.UUID(int=2**100)]


def typed(values, kinds):
    return [pa.array([*values, None], kind) for kind in kinds]


def written(*forms):
    return [array for texts in forms for array in typed(texts, TEXTS)]


SAME = {
    "whole": [
        *typed([3, 100], INTEGERS + FRACTIONS + DECIMALS),
        pa.array([3, 100, None], pa.float32()).cast(pa.float16()),
        *written(["3", "100"], ["3.0", "100.00"], ["3e+00", "1.0E+2"]),
    ],
    "fraction": [
        *typed([0.7, 19.99], FRACTIONS),
        pa.array([0.7, 19.99, None], pa.float32()).cast(pa.float64()),
        *typed([Decimal("0.7"), Decimal("19.99")], DECIMALS),
        *written(["0.7", "19.99"], ["0.70", "19.990"]),
    ],
    "flag": [*typed([True, False], [pa.bool_()]), *typed([1, 0], [pa.int8(), *FRACTIONS]), *written(["True", "FALSE"])],
    "word": written(["é", "007"]),
    "uuid": [pa.array([*(x.bytes for x in IDS), None], pa.uuid()), *written(list(map(str, IDS)))],
    "clock": [*typed([time(9, 30), time(0)], [pa.time32("ms"), pa.time64("ns")]), *written(["09:30:00", "00:00:00"])],
    "day": [
        *typed([date(2024, 7, 1), date(2024, 1, 5)], [pa.date32(), pa.date64()]),
        *typed([datetime(2024, 7, 1), datetime(2024, 1, 5)], map(pa.timestamp, UNITS)),
        *written(["2024-07-01", "2024-01-05"]),
    ],
    "wall": [*typed(NOON, map(pa.timestamp, UNITS)), *written(list(map(str, NOON)), [x.isoformat() for x in NOON])],
    "instant": [
        *typed(
            [x.replace(tzinfo=UTC) for x in NOON], [pa.timestamp(u, z) for u in UNITS for z in ("UTC", "Asia/Tokyo")]
        ),
        *written(["2024-07-01T12:30:00Z", "2024-01-06 00:00:00+01:00"]),
    ],
    "bag": [*typed([[1, 2], [3]], LISTS), *typed([["1", "2.0"], ["3"]], [pa.list_(pa.string())])],
}
"""Each holds the same two values and a missing one, in many types."""
CATEGORIES = [{"buckets": 10**6}, {"encoding": "split_hash", "buckets": 4000}]
NUMBERS = [{"encoding": "numeric"}, {"encoding": "bucketize", "edges": [0.7, 1, 19.99, 100]}]
TIME = {"encoding": "time", "parts": ["hour"], "timezone": "America/New_York"}
IDS_AS_THEY_ARE = {"encoding": "ids", "buckets": 101}
ENCODINGS = dict.fromkeys(SAME, CATEGORIES) | {
    "whole": [*CATEGORIES, *NUMBERS, IDS_AS_THEY_ARE],
    "fraction": [*CATEGORIES, *NUMBERS],
    "flag": [*CATEGORIES, *NUMBERS, IDS_AS_THEY_ARE],
    "day": [*CATEGORIES, TIME | {"parts": ["dayofyear"]}],
    "wall": [*CATEGORIES, TIME],
    "instant": [*CATEGORIES, TIME],
    "bag": [CATEGORIES[0], IDS_AS_THEY_ARE],
}


def containers(array):
    """The ways in which a program may hold a column."""
    table = pa.table({"x": array})
    yield from (table, table.to_batches()[0], table.to_pylist(), table.to_pandas(types_mapper=pd.ArrowDtype))
    yield pa.table({"x": pa.chunked_array([array[:1], array[1:]])})
    if not isinstance(array.type, pa.UuidType):  # pandas has only its bytes
        yield (frame := table.to_pandas())
        yield frame.astype(object)
        if not (pa.types.is_nested(array.type) or pa.types.is_float16(array.type)):
            yield from (frame.convert_dtypes(), frame.astype("category"))


def alone(rows, row):
    return rows[row : row + 1] if not isinstance(rows, pd.DataFrame) else rows.iloc[row]


@pytest.mark.parametrize("name", SAME)
@pytest.mark.slow
def test_a_value_is_encoded_alike_in_any_type_and_any_batch(name):
    for keys in ENCODINGS[name]:
        encoder = encoder_of(["x"] * (name == "bag"), **keys)
        expected = list(map(repr, stored(encoder, pa.table({"x": SAME[name][0]}))))
        assert len(set(expected)) == 3
        assert not any("has" in value for value in expected)
        for array in SAME[name]:
            for rows in containers(array):
                assert list(map(repr, stored(encoder, rows))) == expected, (keys, array.type, type(rows))
                assert [repr(*stored(encoder, alone(rows, row))) for row in range(3)] == expected, (keys, array.type)
        mixed = [{"x": value} for array in SAME[name] for value in array.to_pylist()]
        assert list(map(repr, stored(encoder, mixed))) == expected * len(SAME[name]), keys


def test_naive_and_zoned_times_may_mix_and_an_absent_key_is_missing():
    encoder, rows = (
        encoder_of(**TIME),
        [{"x": NOON[0]}, {"X": NOON[0].replace(tzinfo=UTC)}, {"x": date(2024, 1, 1)}, {}],
    )
    assert stored(encoder, rows) == [12, 8, 0, 24]
    both = encoder.changed(
        features=(*encoder.features, encoder.features[0].changed(name="b", stored="b", columns=("b",)))
    )
    with pytest.warns(UserWarning, match="No row has the key 'x'"):
        assert stored(both, [{"b": None}]) == [24]


def test_a_lone_nan_is_a_missing_bag():
    encoder = encoder_of(["x"], **IDS_AS_THEY_ARE)
    assert stored(encoder, pd.DataFrame({"x": [math.nan]})) == stored(encoder, [{"x": pd.NA}]) == [[]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([{"type": 1, "size": 1, "indices": [0], "values": [0.5]}], "'x' holds MLlib vectors"),
        ([{"city": "Ulm"}], "'x' must hold single values"),
        ([[1], 2], "'x' holds both lists and single values"),
    ],
)
def test_what_no_encoding_takes_is_refused_by_name(values, message):
    with pytest.raises(DataError, match=message):
        stored(encoder_of(buckets=9), [{"x": value} for value in values])


@pytest.mark.slow
def test_training_score_transform_and_predict_agree_on_every_type(spark, tmp_path):
    """The model learns on the first type of each kind. Then each file has the same rows in other types."""
    order, count = np.resize([0, 1, 2, 1, 1, 0, 2], 70), max(map(len, SAME.values()))

    def table(number):
        columns = {name: arrays[number % len(arrays)] for name, arrays in SAME.items()}
        storable = {name: x for name, x in columns.items() if not ("view" in str(x.type) or x.type == pa.float16())}
        columns = {name: storable.get(name, SAME[name][0]).take(order) for name in SAME}
        return pa.table(columns | {"row": np.arange(70) + 100 * number, "y": order % 2})

    features = [{"columns": name} | keys for name in SAME for keys in ENCODINGS[name] if keys != CATEGORIES[1]]
    job = Job.of(
        workdir=str(tmp_path / "work"),
        input={"path": generated.write(table(0), tmp_path / "rows.parquet"), "keys": ["row"]},
        label={"column": "y"},
        features=[*features, {"columns": list(SAME), "encoding": "onehot"}],
        model={"type": "wide", "initializer": "normal", "init_scale": 0.3},
        train={"steps": 1},
    )
    encode(spark, job)
    model = train_here(job)
    expected = model.predict(table(0))
    assert len(np.unique(expected.round(4))) == 3

    def agrees(rows, predictions):
        assert len(rows) > 0
        np.testing.assert_allclose(predictions, expected[np.array(rows) % 100], atol=1e-6)

    def scored(**settings):
        score(spark, changed(job, score={"path": str(tmp_path / "scored")} | settings))
        return pq.read_table(tmp_path / "scored", columns=["row", "prediction"]).columns

    agrees(*scored())  # the rows as training stored them
    for number in range(count):
        agrees(table(number)["row"], model.predict(table(number)))
    for number in (3, 8, 10, 14):
        agrees(*scored(input={"path": generated.write(table(number), tmp_path / "other.parquet")}))
    readable = pa.table({x: table(2 * (x in ("uuid", "clock")))[x] for x in (*SAME, "row")})  # Spark has those as text
    frame = spark.read.parquet(generated.write(readable, tmp_path / "readable.parquet"))
    casts = {"whole": "DECIMAL(9, 2)", "fraction": "DOUBLE", "flag": "TINYINT", "day": "TIMESTAMP_NTZ"}
    frame = frame.withColumns({name: frame[name].cast(kind) for name, kind in casts.items()})
    agrees(
        *zip(
            *sparkwide.load(tmp_path / "work/model").transform(frame).select("row", "prediction").collect(), strict=True
        )
    )
