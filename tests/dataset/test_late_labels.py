"""Conversions that come days after their clicks. The true rates and delays are known, so they are the oracle."""

import numpy as np
import pandas as pd
import pytest

import sparkwide
from sparkwide.errors import JobError
from sparkwide.tasks.delays import Delays
from tests.days import Log, date_of
from tests.running import stored

RATES, DAY = np.array([0.1, 0.3, 0.6, 0.85]), pd.Timedelta(days=1)
START = pd.Timestamp(date_of(1))
SECTIONS = {"label": {"column": "y", "time": "bought"}, "features": [{"columns": "site", "encoding": "onehot"}]}
SITES = [{"site": site} for site in range(len(RATES))]


def clicks(count, days, mean_delay):
    random = np.random.default_rng(0)
    site, at = random.integers(0, len(RATES), count), START + DAY * random.uniform(0, days, count)
    bought = pd.Series(at + DAY * random.exponential(mean_delay, count)).where(random.random(count) < RATES[site])
    return pd.DataFrame({"site": site, "at": at, "bought": bought}).astype(dict.fromkeys(["at", "bought"], "M8[us]"))


def as_known(rows, day):
    has_come = rows.bought < START + day * DAY
    return rows.assign(y=has_come.astype(int), bought=rows.bought.where(has_come))


@pytest.mark.parametrize("shape", [0.5, 1, 4])
def test_the_delays_are_found_though_long_ones_show_only_in_old_rows(shape):
    random = np.random.default_rng(0)
    delays, ages = random.gamma(shape, 4 / shape, 20_000).clip(max=15), random.uniform(0, 20, 20_000)
    seen, moments = delays <= ages, np.array([19.0, 17, 14, 10, 2])
    found = Delays.of(delays[seen], ages[seen], np.ones(seen.sum()), 20).maturity(moments, np.nan, 20)
    wanted = [(delays <= 20 - moment).mean() for moment in moments]
    np.testing.assert_allclose(found.due, wanted, atol=0.02)
    np.testing.assert_allclose(found.due + found.outstanding, 1)


@pytest.mark.slow
def test_the_model_predicts_the_final_rate_and_the_metrics_are_fair_to_young_rows(spark, tmp_path):
    rows = as_known(clicks(40_000, 20, mean_delay=5), 20)
    rows.to_parquet(path := tmp_path / "log.parquet")
    assert rows.y.mean() < 0.8 * RATES.mean()
    job = sparkwide.Job.of(
        workdir=str(tmp_path / "work"),
        input={"path": str(path), "time": "at"},
        split={"by": "time", "column": "at"},
        model={"type": "wide"},
        promote={"to": str(tmp_path / "live")},
        score={},
        **SECTIONS,
    )
    result = sparkwide.run(job, spark=spark, promote=True)
    assert result.model.predict(rows).mean() == pytest.approx(RATES.mean(), rel=0.05)
    np.testing.assert_allclose(result.model.predict(SITES), RATES, atol=0.04)
    assert pd.read_parquet(tmp_path / "work/predictions").prediction.mean() == pytest.approx(RATES.mean(), rel=0.05)
    for figures in (result.metrics["test"], result.verdict.metrics["candidate"]):
        assert figures["mean_label"] < 0.1
        assert figures["mean_prediction"] == pytest.approx(figures["mean_label"], rel=0.15)
    assert result.verdict.promoted


@pytest.mark.parametrize("is_rewritten", [True, False])
@pytest.mark.slow
def test_daily_runs_learn_each_positive_once_on_the_day_that_it_comes(spark, tmp_path, is_rewritten):
    """A log that was exported long after holds the future, which a run must not see."""
    log, rows, last = Log(spark, tmp_path, **SECTIONS), clicks(16_000, 4, mean_delay=0.7), 4
    log.sections["input"]["time"] = "at"
    log.sections["train"]["epochs"] = 3
    log.sections["optimizer"] = {"wide": {"learning_rate": 0.3}}
    own_day, positives = (rows["at"] - START).dt.days + 1, 0
    for day in range(1, last + 1):
        for written in range(1, day + 1) if is_rewritten else [day]:
            log.write(written, as_known(rows[own_day == written], day if is_rewritten else 99))
        encoded = log.learn(day)
        positives += stored(encoded, "train")["label"].to_numpy().sum()
        held_out = sum(stored(encoded, split)["label"].to_numpy().sum() for split in ("valid", "test"))
        assert positives + held_out == as_known(rows, day).y.sum()
    np.testing.assert_allclose(sparkwide.load(str(log.live)).predict(SITES), RATES, atol=0.06)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"input": {}}, "needs input.time"),
        ({"sample": {"negatives": 0.5}}, "sample.negatives cannot be combined"),
        ({"features": [{"columns": "site", "encoding": "target"}]}, 'encoding = "target" cannot be combined'),
        ({"label": {"column": "y", "time": "bought", "task": "regression"}}, "time applies to a binary task"),
    ],
)
def test_what_late_labels_cannot_go_with_is_refused_by_name(sections, message):
    with pytest.raises(JobError, match=message):
        sparkwide.Job.of(workdir="unused", **SECTIONS | {"input": {"time": "at"}} | sections)
