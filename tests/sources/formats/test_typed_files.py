"""Parquet, ORC, JSON and HugeCTR."""

import json
import random
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from sparkwide.errors import DataError
from sparkwide.sources import formats
from sparkwide.storage.location import Location
from tests.sources.formats.support import by_file, listed, mutated, place

BIG = 9223372036854775707


def test_parquet_files_of_differing_schemas_are_united(read, tmp_path):
    tables = {
        "a": {"id": [BIG, None], "n": pa.array([1, 2], pa.int32()), "bag": [[1], []]},
        "b": {"bag": [[2.0], None], "ID": [30000000.0, 0.5], "n": [BIG, 4]},
        "c": {"id": ["007"], "n": [None], "extra": [True]},
    }
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    assert by_file(read(tmp_path)) == {
        "a.parquet": [(str(BIG), 1, ["1"], None), (None, 2, [], None)],
        "b.parquet": [("30000000", BIG, ["2"], None), ("0.5", 4, None, None)],
        "c.parquet": [("007", None, None, True)],
    }


def test_parquet_from_pandas_keeps_its_times_and_partitions(read, tmp_path):
    noon = datetime(2024, 5, 1, 12, tzinfo=UTC)
    folder = tmp_path / "dt=2024-05-01" / "hour=7" / "shop=007"
    folder.mkdir(parents=True)
    pq.write_table(pa.table({"ts": pa.array([noon], pa.timestamp("ns", "UTC"))}), folder / "a.parquet")
    [row] = read(tmp_path / "dt=*").frame.selectExpr("unix_seconds(ts)", "dt", "hour", "shop").collect()
    assert tuple(row) == (noon.timestamp(), date(2024, 5, 1), 7, "007")


def test_orc(read, tmp_path):
    orc.write_table(pa.table({"id": [BIG, None], "bag": [["a"], []]}), tmp_path / "a.orc")
    assert by_file(read(tmp_path)) == {"a.orc": [(BIG, ["a"]), (None, [])]}


@pytest.mark.parametrize(("writer", "extension"), [(pq.write_table, "parquet"), (orc.write_table, "orc")])
def test_a_file_cut_short_is_named(read, write, tmp_path, writer, extension):
    writer(pa.table({"id": [1]}), tmp_path / f"a.{extension}")
    write(f"b.{extension}", (tmp_path / f"a.{extension}").read_bytes()[:-9])
    with pytest.raises(DataError, match=rf"b\.{extension} cannot be read"):
        read(tmp_path)


def test_json_keeps_ids_exact_and_dates_as_text(read, write, tmp_path):
    lines = write(
        "a.jsonl",
        f'{{"a": {BIG}, "b": 10000169349117863715, "day": "2024-05-01", "x": 0.5}}\n\n{{"a": 3.0, "x": 1}}\n{{"a":\n',
    )
    write("b.json", '\ufeff[\n {"a": 4},\n {"x": 2.5}\n]')
    rows = read(tmp_path)
    assert by_file(rows) == {
        "a.jsonl": [
            (str(BIG), 10000169349117863715, "2024-05-01", 0.5),
            ("3.0", None, None, 1.0),
            f'is not a JSON object{formats.RAW}{{"a":',
        ],
        "b.json": [("4", None, None, None), (None, None, None, 2.5)],
    }
    assert rows.frame.where(f"{formats.PROBLEM} IS NOT NULL").count() == 1
    assert (place(lines, 2), place(tmp_path / "b.json", 1)) == ("row 3 (line 4)", "row 2")


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ('[{"a": 1},\n{"a": ', {}, "is not one valid JSON array"),
        ('{\n"a": 1\n}\n{\n"a": 2\n}', {}, "is not JSON with an object a line"),
        ('{\n"a": 1\n}\n{\n"a": 2\n}', {"multiline": True}, "holds several JSON values"),
        ('{"a": 1}{"a": 2}', {}, "holds several JSON values on one line"),
    ],
)
def test_json_that_would_lose_rows_is_refused(read, write, text, keys, message):
    with pytest.raises(DataError, match=rf"a\.json {message}"):
        read(write("a.json", text), **keys)


def test_hugectr_is_written_for_its_final_place_and_read_back(read, spark, tmp_path):
    frame = spark.range(0, 3, 1, 2).selectExpr("CAST(id AS INT) AS user", "id / 2 AS price", "id % 2 AS click")
    draft, final = tmp_path / "draft", tmp_path / "train"
    columns = {"labels": ["click"], "conts": ["price"], "cats": ["user"]}
    formats.write_hugectr(frame, Location.of(draft), final=Location.of(final), slot_sizes=[3], **columns)
    draft.rename(final)

    count, *paths = (final / "_file_list.txt").read_text().splitlines()
    metadata = json.loads((final / "_metadata.json").read_text())
    assert (count, [stats["num_rows"] for stats in metadata["file_stats"]]) == ("2", [1, 2])
    assert (metadata["cats"], metadata["slot_size_array"]) == ([{"col_name": "user", "index": 2}], [3])
    assert pq.read_schema(paths[0]).types == [pa.float32(), pa.float32(), pa.int64()]
    rows = read(final)
    assert rows.format == "hugectr"
    assert sorted(tuple(row[:3]) for row in rows.frame.collect()) == [(0, 0, 0), (0, 1, 2), (1, 0.5, 1)]


@pytest.fixture
def hugectr(write, tmp_path):
    metadata = {
        "file_stats": [{"file_name": "0.parquet", "num_rows": 2}],
        "labels": [{"col_name": "click", "index": 1}],
        "cats": [{"col_name": "user", "index": 0}],
    }
    write("train/_metadata.json", json.dumps(metadata))
    pq.write_table(pa.table({"_col0": [BIG, -1], "_col1": [1.0, 0.0]}), tmp_path / "train/0.parquet")
    pq.write_table(pa.table({"unlisted": [1]}), tmp_path / "train/1.parquet")
    return write("train/_file_list.txt", "1\n./train/0.parquet\n")


def test_hugectr_names_columns_by_position(read, hugectr):
    rows = read(hugectr)
    assert rows.frame.columns[:2] == ["user", "click"]
    assert by_file(rows) == {"0.parquet": [(BIG, 1.0), (-1, 0.0)]}


@pytest.mark.parametrize("path", ["0.parquet", "train/0.parquet", "/moved/since/0.parquet"])
def test_hugectr_finds_listed_files(hugectr, path):
    hugectr.write_text(f"1\r\n{path}\r\n")
    _, [file] = listed(hugectr.with_name("_metadata.json"))
    assert file.location.as_path() == hugectr.with_name("0.parquet")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("_file_list.txt", "1\n", "2\n", "count of the paths below, of which it has 1"),
        ("_file_list.txt", "0.parquet", "9.parquet", r"9\.parquet', which does not exist"),
        ("_metadata.json", '"num_rows": 2', '"num_rows": 3', r"0\.parquet has 2 rows, but .* says 3"),
        ("_metadata.json", '"index": 1', '"index": 2', "'click' at index 2"),
        ("_metadata.json", "file_stats", "stats", "file_stats: Field required"),
    ],
)
def test_hugectr_that_contradicts_itself_is_refused(read, hugectr, name, old, new, message):
    path = hugectr.with_name(name)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(DataError, match=message):
        read(hugectr)


def test_fuzz_a_file_list_gives_files_or_data_errors(hugectr):
    chance, seed, outcomes = random.Random(0), hugectr.read_bytes(), set()
    for _ in range(200):
        hugectr.write_bytes(mutated(seed, chance, b"/.\n 1\0\xff*"))
        try:
            outcomes.add(len(listed(hugectr)[1]))
        except DataError:
            outcomes.add("refused")
    assert outcomes == {1, "refused"}
