"""Every Arrow and Parquet type, in the form in which readers give it."""

import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions as F

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources import formats
from sparkwide.spark import failures, session, sql
from sparkwide.values.types import plain, plain_type

NOON = datetime(2024, 5, 1, 12, 0, 0, 5)
ID = uuid.UUID(int=7**40)
writes_every_type = pytest.mark.skipif(
    int(pa.__version__.split(".")[0]) < 22, reason="this pyarrow cannot write narrow decimals or views to Parquet"
)
STORABLE = {
    "u8": (200, pa.uint8(), 200),
    "u32": (2**32 - 1, pa.uint32(), 2**32 - 1),
    "u64": (2**64 - 1, pa.uint64(), Decimal(2**64 - 1)),
    "half": (np.float16(1.5), pa.float16(), 1.5),
    "small": (Decimal("1.50"), pa.decimal32(5, 2), Decimal("1.50")),
    "huge": (Decimal("10.5"), pa.decimal256(76, 38), "10.5"),
    "uuid": (ID.bytes, pa.uuid(), str(ID)),
    "json": ("{}", pa.json_(), "{}"),
    "flag": (1, pa.bool8(), True),
    "large": ("é", pa.large_string(), "é"),
    "view": ("é", pa.string_view(), "é"),
    "fixed": (b"ab", pa.binary(2), b"ab"),
    "coded.name": ("a", pa.dictionary(pa.int8(), pa.string()), "a"),
    "day": (date(2024, 5, 1), pa.date64(), date(2024, 5, 1)),
    "clock": (time(7, 30), pa.time32("ms"), "07:30:00"),
    "fine clock": (1001, pa.time64("ns"), "00:00:00.000001"),
    "naive": (NOON, pa.timestamp("ns"), NOON),
    "zoned": (NOON.replace(tzinfo=UTC), pa.timestamp("ns", "Asia/Tokyo"), NOON.replace(tzinfo=UTC)),
    "wait": (timedelta(seconds=2), pa.duration("ms"), 2 * 10**9),
    "bag": (["a", None], pa.large_list(pa.large_string()), ["a", None]),
    "pair": ([1, 2], pa.list_(pa.uint8(), 2), [1, 2]),
    "struct": ({"t": time(1)}, pa.struct({"t": pa.time32("s")}), {"t": "01:00:00"}),
    "map": ([("k", 1)], pa.map_(pa.large_string(), pa.uint16()), [("k", 1)]),
    "null": (None, pa.null(), None),
}
OTHERS = {
    "list view": ([1], pa.list_view(pa.int8()), [1]),
    "runs": ("a", pa.run_end_encoded(pa.int32(), pa.large_string()), "a"),
    "hundreds": (Decimal(300), pa.decimal128(3, -2), "300"),
}


@pytest.mark.parametrize(("value", "kind", "expected"), (STORABLE | OTHERS).values(), ids=STORABLE | OTHERS)
def test_a_plain_value_is_the_same_in_any_slice(value, kind, expected):
    values = pa.array([value, None, value], kind)
    for part in (values, values[1:], values[:0], pa.chunked_array([values[:1], values[1:]])):
        assert plain(part).type == plain_type(kind) == plain_type(plain_type(kind))
        assert plain(part).to_pylist() == [expected, None, expected][3 - len(part) :]


@writes_every_type
def test_parquet_of_every_type_reaches_spark(read, tmp_path):
    table = pa.table({name: pa.array([value, value], kind) for name, (value, kind, _) in STORABLE.items()})
    pq.write_table(table, tmp_path / "a.parquet")
    rows = read(tmp_path)
    found = sql.collect_arrow(rows.frame).select(rows.schema.names)
    assert found.to_pylist() == [{name: expected for name, (*_, expected) in STORABLE.items()}] * 2


def test_times_mean_what_their_writer_meant(read, spark, tmp_path):
    instant, last = NOON.replace(tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    written = spark.sql(f"SELECT TIMESTAMP '{instant}' AS zoned, TIMESTAMP_NTZ '{NOON}' AS naive")
    written.write.orc(str(tmp_path / "spark-orc"))
    written.selectExpr("*", f"array(TIMESTAMP '{last}') AS ends").write.parquet(str(tmp_path / "spark-parquet"))
    table = pa.table({"zoned": [instant], "naive": [NOON]})
    pq.write_table(table, tmp_path / "int96.parquet", use_deprecated_int96_timestamps=True)
    if not spark.version.startswith("3."):  # Spark 3 has no name for ORC's instants, and says so.
        orc.write_table(table, tmp_path / "arrow.orc")
    with session.settings(spark, {"spark.sql.session.timeZone": "Asia/Tokyo"}):
        for path in tmp_path.iterdir():
            [row] = sql.collect_arrow(read(path).frame).to_pylist()
            assert (row["zoned"], row["naive"], row.get("ends", [last])) == (instant, NOON, [last]), path.name


@writes_every_type
def test_rows_hash_as_through_sparks_own_reader_so_that_a_released_split_can_be_replayed(spark, tmp_path):
    by_arrow = ["u8", "u32", "u64", "small", "json", "large", "fixed", "day", "zoned", "bag", "map"]
    table = pa.table({name: pa.array([STORABLE[name][0], None], STORABLE[name][1]) for name in by_arrow})
    pq.write_table(table, tmp_path / "arrow.parquet")
    vectors = spark.range(0, 2, 1, 1).select(array_to_vector(F.array(F.col("id") / 2)).alias("vector"))
    others = ["TIMESTAMP '2024-05-01 12:00:00Z'", "INTERVAL 2 DAYS", "INTERVAL 1 MONTH", "1Y", "0.1F", "1.50BD"]
    by_spark = vectors.selectExpr("*", *(f"{value} AS c{number}" for number, value in enumerate(others)))
    by_spark.write.parquet(str(tmp_path / "spark"))

    def hashes(frame, columns):
        nested = {name for name, kind in frame.dtypes if "<" in kind or kind == "vector"}
        return frame.select(*(F.xxhash64(frame[x].cast("string") if x in nested else x) for x in columns)).collect()

    with session.settings(spark, {"spark.sql.legacy.parquet.nanosAsLong": "true"}):
        for path in map(str, tmp_path.iterdir()):
            theirs, ours = spark.read.parquet(path), formats.read(spark, Source(path=path))
            times = {x: F.expr(f"timestamp_micros({x} DIV 1000)") for x in ["zoned"] if x in theirs.columns}
            assert hashes(ours.frame, theirs.columns) == hashes(theirs.withColumns(times), theirs.columns)


def test_a_value_is_the_same_whatever_its_file_calls_its_type(read, tmp_path):
    for name, scale, unit, member, odd in [("a", 2, "ns", "p", [1]), ("b", 3, "us", "q", 1)]:
        tier = pa.array([Decimal("1.5")], pa.decimal128(7, scale))
        columns = {"tier": tier, "ts": pa.array([NOON], pa.timestamp(unit)), "s": [{member: 1}], "odd": [odd]}
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    rows = read(tmp_path)
    found = [row[:3] for row in rows.frame_of(["tier", "ts", "s"]).collect()]
    assert found == [("1.5", NOON, (1, None)), ("1.5", NOON, (None, 1))]
    with pytest.raises(DataError, match=r"'odd' is list.* and int64 in different files"), failures.translated():
        rows.frame.collect()
