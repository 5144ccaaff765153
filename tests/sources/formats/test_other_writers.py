"""Files in forms that pandas, Athena, pyarrow and older Sparks write by default."""

from datetime import date, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from sparkwide.config import Source
from sparkwide.errors import DataError, JobError
from sparkwide.sources.source import open_source
from sparkwide.spark import session
from sparkwide.values.times import parse_times
from tests.sources.formats.support import by_file

OLD_DAYS = ["0001-01-01", "1500-02-28", "1582-10-04", "1582-10-15", "1850-06-01", "2024-05-01"]


def as_text(rows):
    return sorted(map(tuple, rows.frame.selectExpr("string(day)", "string(noon)").collect()))


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "values"])
@pytest.mark.parametrize(("rows", "indent"), [(3, 2), (10_000, 0)])
def test_json_that_is_not_by_rows_is_refused_with_the_cause(read, write, orient, rows, indent):
    path = write("a.json", pd.DataFrame({"x": range(rows), "y": 1}).to_json(orient=orient, indent=indent))
    with pytest.raises(DataError, match=rf'a\.json holds .*"{orient}".* to_json\(orient="records", lines=True\)'):
        read(path)


@pytest.mark.parametrize("text", ['{"x": [1, 2], "y": [0, 1]}', '{"count": 2, "rows": [{"x": 1}, {"x": 2}]}'])
def test_one_object_of_lists_is_one_row_only_if_the_job_says_so(read, write, text):
    with pytest.raises(DataError, match=r"set input\.multiline = false"):
        read(path := write("a.json", text))
    assert read(path, multiline=False).frame.count() == 1


def test_a_map_whose_keys_are_optional_as_athena_declares_them(read, spark, tmp_path):
    parquet = spark._jvm.org.apache.parquet
    schema = parquet.schema.MessageTypeParser.parseMessageType(
        "message m { optional int32 y; optional group counts (MAP) { "
        "repeated group map (MAP_KEY_VALUE) { optional binary key (UTF8); optional int32 value; } } }"
    )
    row = parquet.example.data.simple.SimpleGroup(schema).append("y", 1)
    row.addGroup("counts").addGroup("map").append("key", "a").append("value", 2)
    path = spark._jvm.org.apache.hadoop.fs.Path(str(tmp_path / "20240501_000000_00001_abcde"))
    writer = parquet.hadoop.example.ExampleParquetWriter.builder(path).withType(schema).build()
    writer.write(row), writer.close()
    assert list(by_file(read(tmp_path)).values()) == [[(1, {"a": 2})]]


def test_parquet_in_the_legacy_calendar_keeps_its_dates(read, spark, tmp_path):
    days = spark.createDataFrame([[day] for day in OLD_DAYS[:-1]], "x string").coalesce(1)
    legacy = {f"spark.sql.parquet.{kind}RebaseModeInWrite": "LEGACY" for kind in ("datetime", "int96")}
    with session.settings(spark, legacy):
        days.selectExpr("date(x) AS day", "timestamp(x || ' 12:00') AS noon").write.parquet(str(tmp_path / "old"))
    modern = {"day": [date(2024, 5, 1)], "noon": pa.array([datetime(2024, 5, 1, 12)], pa.timestamp("us", "UTC"))}
    pq.write_table(pa.table(modern), tmp_path / "new.parquet")
    with session.settings(spark, {"spark.sql.session.timeZone": "UTC"}):
        assert [day for day, _ in as_text(read(tmp_path))] == OLD_DAYS
    assert as_text(read(tmp_path / "old")) == [(day, f"{day} 12:00:00") for day in OLD_DAYS[:-1]]


def test_orc_from_pyarrow_keeps_its_dates(read, tmp_path):
    noons = [datetime.fromisoformat(f"{day} 12:00") for day in OLD_DAYS]
    orc.write_table(pa.table({"day": [noon.date() for noon in noons], "noon": noons}), tmp_path / "a.orc")
    assert as_text(read(tmp_path)) == [(day, f"{day} 12:00:00") for day in OLD_DAYS]


def test_a_year_of_two_digits_lies_between_1950_and_2049():
    times = parse_times(pa.array([f"1.3.{year}" for year in ("68", "50", "99", "00", "49")]), "%d.%m.%y")
    assert [time.year for time in times.to_pylist()] == [1968, 1950, 1999, 2000, 2049]


def test_a_table_without_versions_refuses_one_by_name(spark):
    spark.range(1).createOrReplaceTempView("unversioned")
    with pytest.raises(JobError, match=r"input\.version 3"):
        open_source(spark, Source(table="unversioned", version=3), (), {})
