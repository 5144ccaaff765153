"""`encoding = "target"`, against sums that pandas works out row by row."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from sparkwide import Job, JobError
from sparkwide.dataset.stage import encode
from tests import running
from tests.running import changed, train_here


def log(rows, days, seed=0):
    random = np.random.default_rng(seed)
    user = random.integers(0, 40, rows)
    columns = {"id": np.arange(rows), "user": user, "day": random.choice(days, rows)}
    return pd.DataFrame(columns | {"y": (random.random(rows) < user / 50).astype(int)})


def job_on(rows, folder, split, **keys):
    folder.mkdir(exist_ok=True)
    rows.to_parquet(folder / "rows.parquet")
    return Job.of(
        workdir=str(folder / "work"),
        input={"path": str(folder / "rows.parquet")},
        label={"column": "y"},
        split=split,
        features=[{"columns": "id", "encoding": "numeric"}, {"columns": "user", "encoding": "target"} | keys],
        model={"type": "wide"},
        train={"steps": 1},
    )


def statistics(encoded, split):
    """By id: the mean's logit and the count's logarithm."""
    table = running.stored(encoded, split).to_pandas()
    return pd.DataFrame(table["f1_user"].tolist(), table["f0_id"].astype(int)).sort_index()


def wanted(rows, seen, prior, weights=lambda row, others: 1.0):
    def of(row):
        others = seen(row)
        own = (others["user"] == row.user) * weights(row, others)
        return logit(((own * others["y"]).sum() + 3 * prior) / (own.sum() + 3)), np.log1p(own.sum())

    return [of(row) for row in rows.itertuples()]


def test_a_row_never_sees_its_own_label_and_held_out_rows_see_all_of_training(spark, tmp_path):
    rows = log(600, [0]).assign(user=lambda x: x["user"].where(x["id"] >= 100, 1000 + x["id"]))
    encoded = encode(spark, job_on(rows, tmp_path / "a", {}))
    trained, tested = statistics(encoded, "train"), statistics(encoded, "test")
    training = rows.loc[trained.index]
    prior = training["y"].mean()
    np.testing.assert_allclose(tested, wanted(rows.loc[tested.index], lambda _: training, prior), atol=1e-5)
    lone = trained.loc[:99]
    np.testing.assert_allclose(lone, [[logit(prior), 0]] * len(lone), atol=1e-5)

    flipped = training.index[-1]
    rows.loc[flipped, "y"] ^= 1
    after = statistics(encode(spark, job_on(rows, tmp_path / "b", {})), "train")

    def label_sum(found, prior):
        return (np.expm1(found[1]) + 3) / (1 + np.exp(-found[0])) - 3 * prior

    change = (label_sum(after, rows.loc[trained.index, "y"].mean()) - label_sum(trained, prior)).round(2)
    assert change[flipped] == 0
    assert set(training["user"][change != 0]) == {rows.loc[flipped, "user"]}


@pytest.mark.slow
def test_by_time_a_row_sees_the_days_before_it_and_the_totals_grow_under_a_warm_start(spark, tmp_path):
    first, second = log(500, range(8)), log(500, range(6, 14), seed=1)
    job = job_on(first, tmp_path / "a", {"by": "time", "column": "day", "valid": 0, "test": 6}, half_life=4)
    found, earlier = statistics(encode(spark, job), "train"), first[first["day"] < 6]
    prior = np.average(earlier["y"], weights=0.5 ** (-earlier["day"] / 4))

    def aged(row, others):
        return 0.5 ** ((min(row.day, 11) - others["day"]) / 4)

    np.testing.assert_allclose(
        found, wanted(earlier, lambda x: earlier[earlier["day"] < x.day], prior, aged), atol=1e-5
    )

    train_here(job)
    warm = job_on(second, tmp_path / "b", {"by": "time", "column": "day", "valid": 0, "test": 12}, half_life=4)
    warm = changed(warm, train__init_from=f"{job.workdir}/model")
    encoded, both = encode(spark, warm), pd.concat([earlier, second[second["day"] < 12]], ignore_index=True)
    prior = np.average(both["y"], weights=0.5 ** (-both["day"] / 4))
    for split in ("train", "test"):
        found = statistics(encoded, split)
        np.testing.assert_allclose(
            found, wanted(second.loc[found.index], lambda x: both[both["day"] < x.day], prior, aged), atol=1e-5
        )

    again = changed(job, workdir=str(tmp_path / "c"), train__init_from=f"{job.workdir}/model")
    with pytest.raises(JobError, match="would see its own label"):
        encode(spark, again)


def test_rows_with_times_see_only_earlier_ones_if_files_of_their_own_are_held_out(spark, tmp_path):
    earlier, later = log(400, range(8)), log(100, [9], seed=1).assign(id=lambda x: x["id"] + 400)
    later.to_parquet(tmp_path / "later.parquet")
    job = job_on(earlier, tmp_path, {"by": "files", "valid": 0, "test": str(tmp_path / "later.parquet")})
    found = statistics(encode(spark, changed(job, input__time="day")), "train")
    expected = wanted(earlier, lambda x: earlier[earlier["day"] < x.day], earlier["y"].mean())
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_count_is_as_large_in_training_as_when_scoring(spark, tmp_path):
    encoded = encode(spark, job_on(log(20_000, [0]).assign(user=lambda x: x["user"] % 4), tmp_path, {}))
    trained, tested = (np.expm1(statistics(encoded, split)[1]).mean() for split in ("train", "test"))
    assert trained == pytest.approx(tested, rel=0.005)


@pytest.mark.parametrize("second", [1, 1000])
def test_a_half_life_is_in_days_over_a_count_of_seconds_or_milliseconds(spark, tmp_path, second):
    rows = log(500, np.arange(0, 30, 0.01))
    counted = rows.assign(day=((1_700_000_000 + rows["day"] * 86_400) * second).round().astype(int))
    split = {"by": "time", "column": "day", "valid": 0}
    found = statistics(encode(spark, job_on(counted, tmp_path, split, half_life=7)), "test")
    earlier = rows.drop(found.index)
    weights = 0.5 ** ((earlier["day"].max() - earlier["day"]) / 7)
    prior = np.average(earlier["y"], weights=weights)
    expected = wanted(rows.loc[found.index], lambda _: earlier, prior, lambda *_: weights)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_half_life_that_would_forget_every_row_is_refused(spark, tmp_path):
    job = job_on(log(500, np.arange(10**7)), tmp_path, {"by": "time", "column": "day"}, half_life=7)
    with pytest.raises(JobError, match="half_life of 'user' is so short"):
        encode(spark, job)


def test_sampled_rows_stand_for_the_others_and_rare_values_are_dropped_beyond_the_limit(spark, tmp_path):
    rows = log(40_000, [0]).assign(user=lambda x: (x["user"] // 10 * 10).where(x["id"] % 10 > 0, 1000 + x["id"]))
    job = changed(job_on(rows, tmp_path, {}, max_size=4), sample={"train": 0.5, "negatives": 0.4})
    encoded = encode(spark, job)
    found = statistics(encoded, "test").groupby(rows["user"].clip(upper=1000)).mean()
    truth = rows[rows["user"] < 1000].groupby("user")["y"].agg(["mean", "size"])
    np.testing.assert_allclose(found[0][:4], logit(truth["mean"]), atol=0.15)
    np.testing.assert_allclose(np.expm1(found[1]), [*0.8 * truth["size"], 0], rtol=0.08)
    assert len(encoded.vocabularies.entries("user")[0]) == 4
