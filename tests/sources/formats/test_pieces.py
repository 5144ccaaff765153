"""What tasks are given of the files that pyarrow reads, and which pieces they are spared."""

from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkwide.errors import DataError
from sparkwide.sources import formats
from sparkwide.sources.formats import pieces
from sparkwide.spark import failures

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


def test_a_function_runs_once_in_each_task_on_large_batches_of_its_columns(read, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_LEAST_TASK_BYTES", 1000)
    pq.write_table(pa.table({"n": range(200_000), "m": range(200_000)}), tmp_path / "a.parquet", row_group_size=50_000)

    def describe(batches):
        seen = [(len(batch), " ".join(batch.schema.names)) for batch in batches]
        yield pa.record_batch({"rows": [[rows for rows, _ in seen]], "names": [seen[0][1]]})

    rows, output = read(tmp_path), pa.schema({"rows": pa.list_(pa.int64()), "names": pa.string()})
    for columns in (["m"], []):
        tasks = rows.map(describe, columns, output).collect()
        assert len(tasks) == min(rows.spark.sparkContext.defaultParallelism, 4)
        assert {task.names for task in tasks} == {" ".join([*columns, formats.FILE, formats.PROBLEM])}
        assert sum(sum(task.rows) for task in tasks) == rows.count == 200_000
        assert all(50_000 <= task.rows[0] <= 65_536 for task in tasks)


def test_spark_does_not_take_a_large_file_for_a_small_one(read, write):
    frame = read(write("a.csv", "n,text\n" + f"1,{'x' * 97}\n" * 30_000)).frame
    assert frame._jdf.queryExecution().optimizedPlan().stats().sizeInBytes() > 1_000_000


def test_a_file_that_was_rewritten_or_damaged_is_named(read, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"n": [7_000_000]}), path, write_page_checksum=True, compression="none")
    rows, sound = read(path), path.read_bytes()
    for content, message in [(sound + b"0", "changed while"), (sound.replace(b"\xc0\xcf", b"\xc1\xcf", 1), "CRC")]:
        path.write_bytes(content)
        with pytest.raises(DataError, match=rf"a\.parquet .*{message}"), failures.translated():
            rows.frame.collect()


def test_pruning_keeps_just_the_row_groups_that_may_meet_a_condition(read, tmp_path):
    for day in (0, 1):
        numbers = range(4 * day, 4 * day + 4)
        table = {
            "n": numbers,
            "x": [float("nan") if n == 0 else float(n) for n in numbers],
            "a b": list("abcdefgh"[4 * day : 4 * day + 4]),
            "code": [str(n + 7) for n in numbers],
            "ts": pa.array([NOON + timedelta(hours=n) for n in numbers], pa.timestamp("ns", "UTC")),
        }
        (folder := tmp_path / f"dt={date(2024, 5, 1 + day)}").mkdir()
        pq.write_table(pa.table(table), folder / "a.parquet", row_group_size=2)
    rows, everything = read(tmp_path), [0, 1, 2, 3]
    expected = {
        "DT >= date_add('2024-05-01', 1) AND derived > 0": [2, 3],
        "(n BETWEEN 1 AND 1 + 3 AND (5 > n AND `a b` >= 'c'))": [1, 2],
        "n IN (0, 7) AND CASE WHEN x > 0 AND n > 99 AND x > 1 THEN false ELSE true END": [0, 3],
        "ts < TIMESTAMP '2024-05-01 14:00:00Z' AND `a b` != ' AND n > 9 AND '": [0],
        "x <= 2": [0, 1],
        "n < 2 -- AND n > 99": [0],
        "(x < 0 OR end > 1 AND n = 99 AND x > 0)": everything,
        "n = 99": [],
        "x > 99": everything,  # NaN is
        "code > '8'": everything,  # the job may read it as a number
        "n > 5 AND x > 0 OR n = 0": everything,
        "n > 5 = false AND n < 1 IS NOT NULL AND n < x AND NOT n > 5": everything,
        "day(dt) < rand() AND n > 99 * rand()": everything,
    }
    for condition, groups in expected.items():
        pruned = rows.pruned(condition)
        assert [rows.pieces.index(piece) for piece in pruned.pieces] == groups, condition
        assert (pruned.count, pruned.files) == (2 * len(groups), rows.files)
    assert rows.pruned("n = 99").frame.collect() == []


def test_a_text_partition_is_pruned_only_if_it_fails_as_text_and_as_a_number(read, write, tmp_path):
    for hour in (7, 8, 10):
        write(f"hour={hour}/a.csv", "x,y\n1,2\n")
    rows = read(tmp_path)
    for condition, hours in {"hour >= 8 AND x = 5": ["10", "8"], "hour > '7'": ["10", "8"]}.items():
        assert [row.hour for row in rows.pruned(condition).frame_of(["hour"]).collect()] == hours
