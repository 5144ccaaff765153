"""Under `[history]`, no held-out event reaches training, and candidates get their histories from the log."""

import numpy as np
import pandas as pd
import pytest

from sparkwide import Job, JobError
from sparkwide.config import History, Split
from sparkwide.dataset.encoded import Recipe
from sparkwide.dataset.recipe import changed_keys, row_settings
from sparkwide.dataset.stage import encode
from sparkwide.inference.scoring.stage import score
from tests.running import changed, train_here

SETTINGS = {
    "workdir": "work",
    "history": {"user": "user", "item": "item", "time": "t", "negatives": 1, "max_length": 3},
    "label": {"column": "y"},
    "features": [{"columns": ["item", "item_history"], "buckets": 99}],
}


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ({}, ("time", "t")),
        ({"test": "2024-05-01"}, ("time", "t")),
        (Split(valid=0.2), ("time", "t")),
        ({"by": "time", "column": "day"}, ("time", "day")),
        ({"key": "user"}, ("hash", None)),
        ({"by": "hash", "key": ["User"]}, ("hash", None)),
    ],
)
def test_the_default_split_is_by_time(split, expected):
    job = Job.of(**SETTINGS | {"split": split, "history": History(**SETTINGS["history"])})
    assert (job.split.by, job.split.column) == expected
    assert Recipe(settings=row_settings(job), starts={}).job.split == job.split


@pytest.mark.parametrize("key", [[], ["item"], ["user", "item"]])
def test_a_split_by_hash_that_divides_a_users_events_is_refused(key):
    with pytest.raises(JobError, match=r'split\.by = "hash" would put held-out events'):
        Job.of(**SETTINGS, split={"by": "hash", "key": key})


@pytest.mark.parametrize("split", [{}, {"split": {"by": "hash"}}])
def test_a_stored_model_keeps_its_split_by_hash(split):
    job = Job.of(**SETTINGS)
    stored = {key: value for key, value in row_settings(job).items() if key != "split"} | split
    assert Recipe(settings=stored, starts={}).job.split.by == "hash"
    assert changed_keys(job, stored) == ["split.by", "split.column"]


@pytest.mark.slow
def test_candidates_get_earlier_events_from_the_log_and_not_from_each_other(spark, tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"user": random.integers(0, 9, 300), "item": random.integers(0, 30, 300), "t": np.arange(300)})
    log.to_parquet(tmp_path / "log.parquet")
    asked = [(user, item, t) for user in (log.user[40], 4, 77) for item in (1, 2) for t in (40, 500, 501)]
    candidates = pd.DataFrame(asked, columns=log.columns).rename_axis("id").reset_index()
    job = changed(
        Job.of(**SETTINGS),
        workdir=str(tmp_path / "work"),
        input={"path": str(tmp_path / "log.parquet")},
        model={"type": "wide"},
        train={"steps": 20, "keep": "last"},
        score={"input": {"path": str(tmp_path / "candidates.csv"), "keys": "id"}},
    )
    encode(spark, job)
    model = train_here(job)

    def check(written, times):
        written.to_csv(tmp_path / "candidates.csv", index=False)
        score(spark, job)
        histories = [
            log.item[(log.user == user) & (log.t < t)].tolist() for user, t in zip(written.user, times, strict=True)
        ]
        expected = model.predict(written.assign(item_history=histories))
        scored = pd.read_parquet(tmp_path / "work/predictions").astype({"id": int}).sort_values("id")
        np.testing.assert_allclose(scored.prediction, expected, atol=1e-6)
        assert len(set(expected.round(5))) >= 6

    check(candidates, candidates.t)
    check(candidates.drop(columns="t"), [np.inf] * len(candidates))
