"""Joins, aggregates and histories give a row what plain pandas says lay before it."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from sparkwide import DataError, Job, JobError
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.stage import encode
from sparkwide.sources.source import SETTINGS
from sparkwide.spark import session
from sparkwide.transforms import lookup, shards
from tests import days
from tests.transforms.support import SECTIONS, START, joins, log_of, oracle

FEATURES = [
    {"columns": ["item", "brand", "item_history", "brand_history"], "encoding": "onehot"},
    {"columns": "price", "encoding": "numeric"},
]


def job_for(folder, log, seed=0, **sections):
    log.to_csv(folder / "log.csv", index=False)
    settings = {"input": {"path": str(folder / "log.csv"), "time": "ts"}, "join": joins(folder, seed)}
    return Job.of(workdir=str(folder / "work"), **SECTIONS | settings | {"features": FEATURES} | sections)


def rows_of(spark, job):
    with session.settings(spark, SETTINGS):
        rows = Plan(spark, job).rows.frame.toPandas()
    return rows.astype({"id": int}).sort_values("id", ignore_index=True)


def assert_equal(found, wanted):
    wanted = wanted.sort_values("id", ignore_index=True)
    for name in wanted.columns[wanted.columns.get_loc("price") :]:
        if name.endswith("_history"):
            ours, theirs = ([list(map(str, own)) for own in rows[name]] for rows in (found, wanted))
            assert ours == theirs, name
        else:
            np.testing.assert_allclose(found[name].astype(float), wanted[name], atol=1e-9, err_msg=name)
    assert found.brand.fillna("").tolist() == wanted.brand.fillna("").tolist()


@pytest.mark.parametrize(("seed", "shard_entries"), [(0, 10_000), (1, 150)])
@pytest.mark.slow
def test_rows_get_what_lay_before_them_in_any_time_zone(spark, tmp_path, monkeypatch, seed, shard_entries):
    monkeypatch.setattr(shards, "SHARD_ENTRIES", shard_entries)  # Small shards cut through keys and through ties.
    monkeypatch.setattr(lookup, "OPEN_SHARDS", 3)
    log = log_of(seed)
    zones = np.random.default_rng(seed).choice(["UTC", "Asia/Kolkata", "America/New_York"], len(log))
    written = log.assign(ts=[x.astimezone(ZoneInfo(zone)).isoformat() for x, zone in zip(log.ts, zones, strict=True)])
    found = rows_of(spark, job_for(tmp_path, written, seed))
    assert "unread" not in found
    assert found.user_item_y_2d.sum() > 100
    assert_equal(found, oracle(log, log, seed))


def test_changing_later_rows_changes_no_earlier_row(spark, tmp_path):
    log, other, cut = log_of(2), log_of(3), START + pd.Timedelta(days=4)
    changed = pd.concat([log[log.ts < cut], log[log.ts == cut].assign(y=0, amount=1e12), other[other.ts >= cut]])
    ids = log.id[log.ts <= cut]
    before, after = (rows_of(spark, job_for(tmp_path, rows)).set_index("id").loc[ids] for rows in (log, changed))
    made = before.columns[before.columns.get_loc("brand") :].drop(["_sparkwide_problem"], errors="ignore")
    assert before[made].astype(str).equals(after[made].astype(str))


@pytest.mark.slow
def test_a_daily_run_reads_only_what_is_new_and_counts_each_row_once(spark, tmp_path):
    whole = log_of(4, 300)
    day_of = (whole.ts - START).dt.days + 1
    sections = {"input": {"path": f"{tmp_path}/logs/${{date}}", "time": "ts"}, "join": joins(tmp_path)}
    log = days.Log(spark, tmp_path, **SECTIONS | sections | {"features": FEATURES, "train": {}})
    log.write(1, whole[day_of == 1])
    log.write(2, whole[day_of == 2].assign(amount=1e6))
    rows_of(spark, log.job(2))
    log.remove(1)  # Its events live on in the timeline.
    log.write(2, whole[day_of == 2])  # A corrected day replaces its first version.
    log.write(3, whole[day_of == 3])  # No run has seen this day.
    (tmp_path / "logs" / days.date_of(4)).mkdir()
    (tmp_path / "logs" / days.date_of(4) / "part.parquet").write_text("This day is damaged.")
    log.write(5, today := whole[day_of.isin([3, 5])])  # It overlaps with an earlier day.
    assert_equal(rows_of(spark, log.job(5)), oracle(today, whole[day_of.isin([1, 2, 3, 5])]))


@pytest.mark.slow
def test_held_out_files_see_the_training_log_and_training_rows_do_not_see_them(spark, tmp_path):
    log = log_of(5, 120)
    log[1::2].to_csv(tmp_path / "test.csv", index=False)
    split = {"by": "files", "valid": 0, "test": str(tmp_path / "test.csv")}
    plan = Plan(spark, job_for(tmp_path, log[::2], split=split))
    tested = plan.replay(plan.encoder(None), "test").toPandas().astype({"id": int})
    assert_equal(tested.sort_values("id", ignore_index=True), oracle(log[1::2], log))
    assert_equal(rows_of(spark, plan.job), oracle(log[::2], log[::2]))


def test_an_added_negative_gets_the_columns_of_its_own_item_and_is_no_event(spark, tmp_path):
    log = log_of(6, 100)
    sections = {"label": {"column": "took"}, "history": SECTIONS["history"] | {"negatives": 1}}
    job = job_for(tmp_path, log, **sections, aggregate=[{"by": "item", "windows": "30d"}])
    rows = rows_of(spark, job).astype({"item": int})
    assert (rows.took == 0).sum() > 80
    times = log.set_index("id").ts[rows.id]
    counts = [((log.item == item) & (log.ts < time)).sum() for item, time in zip(rows.item, times, strict=True)]
    assert rows.item_count_30d.tolist() == counts
    assert rows.brand.fillna("").tolist() == [["acme", "bolt", "acme", "", "core", "bolt", ""][x] for x in rows.item]


@pytest.mark.parametrize(
    ("side", "time", "message"),
    [
        ("item,brand\n1,a\n5,b\n5.0,c\n", None, r"join\[0\]: the table has several rows with item = '5'"),
        ("item,brand,at\n5,a,2026-01-01\n5,b,2026-01-01\n", "at", "several rows with item = '5' and the same time"),
        ("item,brand,at\n5,a,\n6,b,2026-01-01\n", "at", "has nothing in column 'at'"),
        ("item,brand,at\n5,a,1\n6,b,2\n", "at", "cannot be compared"),
        ("sku,brand\n5,a\n6,b\n", None, r"join\[0\]: the data has no column 'item'"),
        ("item,brand,amount\n5,a,1\n6,b,2\n", None, "adds the column 'amount', but the rows have one already"),
        ("", None, r"join\[0\]: "),
    ],
)
def test_a_faulty_side_table_is_refused_by_name(spark, tmp_path, side, time, message):
    (tmp_path / "side.csv").write_text(side)
    join = {"path": str(tmp_path / "side.csv"), "on": "item"} | ({"time": time} if time else {})
    with pytest.raises((DataError, JobError), match=message):
        encode(spark, job_for(tmp_path, log_of(0, 40), join=join, features=FEATURES[:1]))


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"input": {"path": "log"}, "label": {"column": "y"}, "history": None}, "aggregate needs input.time"),
        ({"aggregate": {"by": "user", "windows": "a week"}}, "is no duration"),
        ({"aggregate": {"by": ["user", "y"]}}, "would give the label away"),
        ({"aggregate": [{"by": "user"}, {"by": "user"}]}, "would be made twice"),
        ({"join": [], "aggregate": {"by": "user"}, "input": {"time": "id"}}, "Give the windows as plain numbers"),
        ({"input": {"time": "ts", "where": "price > 2"}}, "input.where cannot use 'price'"),
    ],
)
def test_a_mistake_in_the_job_is_named(spark, tmp_path, sections, message):
    source = {"input": {"path": str(tmp_path / "log.csv")} | sections.get("input", {"time": "ts"})}
    with pytest.raises(JobError, match=message):
        encode(spark, job_for(tmp_path, log_of(0, 40), **sections | source))
