"""Which rows a daily run learns. The feature `id` shows each split's rows, so the tests compare exact sets."""

import logging
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from sparkwide.dataset.plan import Plan
from sparkwide.errors import EmptyDay, JobError
from sparkwide.registry import live as registry
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.training.plan import Training
from tests.days import FEATURES, ROWS, Log, date_of, ids_in, ids_of, rows_of, states_of
from tests.running import report_of, stored

HELD_OUT = ("valid", "test")


@pytest.mark.slow
def test_a_warm_start_learns_missed_days_and_held_out_rows_and_sets_bad_days_aside(spark, tmp_path):
    log = Log(spark, tmp_path)
    log.write(1)
    first = log.learn(1)
    log.remove(1)
    log.write(2)
    log.write(4, rows_of(4)[:0])
    log.write(5, rows_of(5).assign(y=np.random.default_rng(0).permutation(rows_of(5).y)))
    log.write(6, rows_of(6).assign(y=7))
    log.write(7)
    with pytest.raises(EmptyDay, match="nothing to learn on 2026-03-04"):
        log.encode(4)
    with pytest.raises(EmptyDay):
        Training.of(log.job(4))

    seventh = log.learn(7)
    assert ids_in(seventh, "train", *HELD_OUT) == sorted(ids_in(first, *HELD_OUT) + ids_of(2, 7))
    assert set(ids_in(seventh, *HELD_OUT)) < set(ids_of(7))
    assert list(states_of(seventh).values()) == [*["learned"] * 2, "missing", "empty", *["set aside"] * 2, "learned"]
    assert "no longer follows the features" in seventh.manifest.days[4].reason
    assert "has '7' in column 'y'" in seventh.manifest.days[5].reason
    assert report_of(log.job(7))["days"] == [date_of(day) for day in (1, 2, 7)]

    # One day comes late, one is mended, and one that was learned gets more rows and some other labels.
    log.write(3), log.write(5), log.write(8)
    grown = pd.concat([rows_of(2), rows_of(2, ROWS + 50)[ROWS:]])
    log.write(2, grown.assign(y=grown.y ^ (np.arange(len(grown)) < 20)))
    eighth = log.encode(8)
    changed = [*grown.id[:20], *grown.id[ROWS:]]
    assert ids_in(eighth, "train", *HELD_OUT) == sorted(ids_in(seventh, *HELD_OUT) + ids_of(3, 5, 8) + changed)


def test_after_a_refused_first_day_the_next_starts_cold_and_learns_both(spark, tmp_path):
    log = Log(spark, tmp_path)
    log.write(1), log.write(2)
    log.encode(1)
    with pytest.raises(JobError, match="there is no model"):
        log.encode(2, train__cold_start=False)
    registry.record_refusal(log.live, Promotion(model_id="first", as_of=date_of(1), workdir=log.job(1).workdir))
    assert ids_in(log.encode(2, train__cold_start=False), "train", *HELD_OUT) == ids_of(1, 2)


def test_a_lasting_change_is_learned_from_its_first_day(spark, tmp_path):
    log = Log(spark, tmp_path, train={"window": 4})
    for day in (1, 2, 3, 4):
        log.write(day, rows_of(day).assign(y=rows_of(day).y ^ (day >= 3)))
    assert states_of(log.encode(4)) == dict.fromkeys((1, 2, 3, 4), "learned")


@pytest.mark.slow
def test_a_window_encodes_each_day_once_and_outlives_its_source(spark, tmp_path, caplog):
    log = Log(spark, tmp_path, train={"window": 3})
    for day in (1, 2, 3, 4, 5):
        log.write(day)
    assert ids_in(log.encode(3), "train", *HELD_OUT) == ids_of(1, 2, 3)
    log.remove(2)
    with caplog.at_level(logging.INFO, "sparkwide"):
        fourth = log.encode(4)
    assert "encode: reading" not in caplog.text
    assert ids_in(fourth, "train", *HELD_OUT) == ids_of(2, 3, 4)
    assert sorted(folder.name for folder in log.store.glob("2026*")) == [date_of(day) for day in (2, 3, 4)]

    # A new feature is missing on a day whose source is gone, and on one whose source lacks the column.
    log.remove(3)
    log.write(5, rows_of(5).assign(device="tv"))
    fifth = log.encode(5, features=[{"columns": "device", "encoding": "onehot"}, *FEATURES])
    rows = stored(fifth, "train").to_pandas().merge(pd.concat(map(rows_of, (3, 4, 5))), left_on="f2_id", right_on="id")
    assert ids_in(fifth, "train", *HELD_OUT) == ids_of(3, 4, 5)
    assert (rows.f0_device == np.where(rows.id.isin(ids_of(5)), 2, 0)).all()
    sites = fifth.vocabularies.values_of("site", range(22))
    assert (rows.f1_site.map(sites) == rows.site.astype(str)).all()


@pytest.mark.parametrize("kind", ["path", "table"])
@pytest.mark.slow
def test_a_day_of_a_source_that_holds_all_days_is_encoded_again_only_if_its_own_rows_change(
    spark, tmp_path, caplog, kind
):
    log, file = Log(spark, tmp_path, train={"window": 3}), tmp_path / "all.parquet"
    log.sections["input"] = {kind: str(file) if kind == "path" else "all_days", "where": "dt = '${date}'"}

    def days_read(today, **rows):
        days = (rows.get(f"day_{day}", rows_of(day)).assign(dt=date_of(day)) for day in range(1, today + 1))
        pd.concat(days).to_parquet(file, index=False)
        spark.read.parquet(str(file)).createOrReplaceTempView("all_days")
        caplog.clear()
        with caplog.at_level(logging.INFO, "sparkwide"):
            assert log.encode(today).manifest.rows.read == min(today, 3) * ROWS
        return [day for day in range(1, today) if f"reading {date_of(day)}" in caplog.text]

    assert days_read(2) == [1]
    assert days_read(3, day_1=rows_of(1).assign(y=rows_of(1).y ^ (np.arange(ROWS) == 0))) == [1]


@pytest.mark.slow
def test_rows_that_come_again_with_a_changed_column_are_neither_learned_again_nor_held_out(spark, tmp_path):
    log = Log(spark, tmp_path, sample={"negatives": 0.5})
    log.write(1, rows_of(1).assign(exported=1))
    log.write(2, pd.concat([rows_of(1), rows_of(2)[:200]]).assign(exported=2))
    first, second = log.learn(1), log.encode(2)
    unlearned = {*ids_in(first, *HELD_OUT), *ids_of(2)[:200]}
    assert set(ids_in(second, "train", *HELD_OUT)) <= unlearned
    positives = set(pd.concat([rows_of(1), rows_of(2)]).query("y == 1").id)
    assert unlearned & positives <= set(ids_in(second, "train", *HELD_OUT))
    replayed = Plan(spark, log.job(2), None, second.manifest.recipe).replay(second.encoder, "test")
    assert sorted(row.id for row in replayed.select("id").collect()) == ids_in(second, "test")


def test_rows_of_a_few_small_columns_are_not_taken_for_yesterdays(spark, tmp_path):
    log = Log(spark, tmp_path, features=FEATURES[:1], train={"window": 2})
    for day in (1, 2):
        log.write(day, rows_of(day)[["site", "y"]])
    rows = log.encode(2).manifest.rows
    assert (rows.read, rows.dropped) == (2 * ROWS, 0)


def test_rows_with_absurd_times_are_set_aside_and_counted(spark, tmp_path):
    log = Log(spark, tmp_path, split={"by": "time", "column": "at"})
    rows = rows_of(1)
    rows.loc[:2, "at"] = pd.to_datetime(["1970-01-01", "2026-03-20", "2099-01-01"])
    log.write(1, rows)
    encoded = log.encode(1)
    assert ids_in(encoded, "train", *HELD_OUT) == ids_of(1)[3:]
    aside = pd.read_parquet(encoded.root.as_path() / "rejected")
    assert encoded.manifest.rows.rejected == aside.problem.str.contains("implausibly far").sum() == 3


@pytest.mark.slow
def test_held_out_rows_that_were_not_stored_are_never_lost_silently(spark, tmp_path):
    log = Log(spark, tmp_path, input={"path": f"{tmp_path}/logs/{date_of(1)}"})
    log.write(1)
    log.learn(1)
    log.write(1, rows_of(2))
    assert log.encode(2).manifest.carried_over > 0.15 * ROWS
    for file in log.store.glob(f"{date_of(1)}/*/deferred/*"):
        file.unlink()
    with pytest.raises(JobError, match=r"has changed since\. Restore its input"):
        log.encode(3)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_whatever_fails_or_overlaps_each_row_is_learned_once_and_never_held_out_afterwards(spark, tmp_path, seed):
    random = np.random.default_rng(seed)
    split = {"by": "time", "column": "at"} if seed % 2 else {}
    log = Log(spark, tmp_path, split=split, features=[*FEATURES, {"columns": "id", "encoding": "target"}])
    trained_on, last = {}, 7

    def learned_before(day):
        promotions = pointer.promotions if (pointer := Pointer.find(log.live)) else ()
        return Counter(x for entry in promotions if entry.as_of < date_of(day) for x in trained_on[entry.as_of])

    def run(day, *, succeeds):
        before, encoded = learned_before(day), (log.learn if succeeds else log.encode)(day)
        rows = ids_in(encoded, "train", *HELD_OUT)
        assert len(set(rows)) == len(rows)
        assert sorted([*before.elements(), *rows]) == ids_of(*range(1, day + 1))
        # Each id occurs once, so a row that saw its own label in the statistics would have a count above zero.
        for name in ("train", *HELD_OUT):
            assert not np.stack(stored(encoded, name)["f2_id_target"].to_numpy())[:, 1].any()
        if succeeds:
            trained_on[date_of(day)] = ids_in(encoded, "train")

    events = ["runs", *random.permutation(["is missed", "fails", "runs twice", "is rolled back", "backfills"]), "runs"]
    for day, event in zip(range(1, last + 1), events, strict=True):
        repeated = [rows_of(x)[-random.choice([5, 300, ROWS]) :] for x in range(max(day - 2, 1), day)]
        log.write(day, pd.concat([*repeated[random.integers(2) :], rows_of(day)]))
        if event == "runs twice":
            run(day, succeeds=False)
        if event != "is missed":
            run(day, succeeds=event != "fails")
        if event == "is rolled back":
            registry.roll_back(log.live)
        if event == "backfills":
            run(day - 1, succeeds=False)
