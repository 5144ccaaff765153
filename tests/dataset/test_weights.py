"""A row counts for a label by its weight, and not at all where the weight is 0 or the label is missing."""

import numpy as np
import pandas as pd
import pytest

from sparkwide import DataError, Job
from sparkwide.dataset.stage import encode
from tests import running
from tests.running import report_of, tables_of, train_here

LABELS = {
    "binary": {},
    "multiclass": {"task": "multiclass"},
    "regression": {"task": "regression"},
    **{loss: {"task": "regression", "loss": loss} for loss in ("poisson", "tweedie", "huber", "quantile")},
    "ranking": {"task": "ranking", "group": "query"},
}
FEATURES = [{"columns": "site", "encoding": "onehot"}, {"columns": "price", "encoding": "numeric"}]
ROWS = 600


def drawn(seed):
    """Each task has a label and a weight of its own, and three in ten of the weights are 0."""
    random = np.random.default_rng(seed)
    rows = {
        "id": range(ROWS),
        "query": np.arange(ROWS) // 6,
        "site": random.integers(0, 9, ROWS),
        "price": random.random(ROWS),
    }
    for task in LABELS:
        rows[task] = random.integers(0, 2 if task == "binary" else 4, ROWS).astype(float)
        rows[f"{task}_weight"] = random.uniform(0.5, 2, ROWS) * (random.random(ROWS) > 0.3)
    return pd.DataFrame(rows)


def with_other_labels(rows, seed):
    """Rows of weight 0 get labels of any kind, even those that no task takes."""
    others = np.random.default_rng(seed).choice([0, 1, -1, 2, 7, 1e12, np.inf, np.nan], (len(LABELS), len(rows)))
    return rows.assign(
        **{x: rows[x].where(rows[f"{x}_weight"] > 0, other) for x, other in zip(LABELS, others, strict=True)}
    )


def encoded_job(spark, folder, rows, **sections):
    folder.mkdir()
    rows.to_parquet(folder / "rows.parquet")
    defaults = {
        "features": FEATURES,
        "model": {"embedding_dim": 2, "hidden": [4], "batch_norm": True},
        "train": {"epochs": 2},
    }
    job = Job.of(workdir=str(folder), input={"path": str(folder / "rows.parquet")}, **defaults | sections)
    return job, encode(spark, job)


def label_of(task):
    return {"column": task, "weight": f"{task}_weight"} | LABELS[task]


@pytest.mark.slow
def test_labels_that_do_not_count_leave_the_model_of_every_task_as_it_is(spark, tmp_path):
    labels, features = list(map(label_of, LABELS)), [*FEATURES, {"columns": "site", "encoding": "target"}]
    rows, found = drawn(0), []
    unlabelled = rows.assign(**{task: rows[task].where(rows[f"{task}_weight"] > 0) for task in LABELS})
    for name, own in (("missing", unlabelled), ("other", with_other_labels(rows, 1))):
        job, _ = encoded_job(spark, tmp_path / name, own, labels=labels, features=features)
        model = train_here(job)
        found.append(
            [tables_of(job), report_of(job)["validations"], [model.explain(rows, x).to_pydict() for x in LABELS]]
        )
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("task", LABELS)
@pytest.mark.slow
def test_training_rows_of_weight_zero_are_as_good_as_absent(spark, tmp_path, task):
    rows = drawn(len(task))[["id", "query", "site", "price", task, f"{task}_weight"]]
    counts = rows[f"{task}_weight"] > 0
    wild = rows.assign(
        **{task: rows[task].where(counts, 1e12)}, price=rows.price.where(counts, 1e9), site=rows.site.where(counts, 99)
    )
    (_, without), (_, beside) = (
        encoded_job(spark, tmp_path / name, own, label=label_of(task), split={"valid": 0, "test": 0})
        for name, own in (("without", rows[counts].reset_index(drop=True)), ("beside", wild))
    )
    assert beside.manifest.rows.dropped == (~counts).sum()
    assert beside.encoder.model_dump() == without.encoder.model_dump()
    assert running.stored(beside, "train") == running.stored(without, "train")


def test_a_label_is_scaled_by_its_weights(spark, tmp_path):
    rows = drawn(0).assign(
        regression=lambda x: x.regression * 1000.0 ** (x.id % 2), regression_weight=lambda x: 1e-6 ** (x.id % 2)
    )
    _, encoded = encoded_job(spark, tmp_path / "a", rows, label=label_of("regression"), split={"valid": 0, "test": 0})
    variance = np.cov(rows.regression, aweights=rows.regression_weight, ddof=0)
    assert encoded.encoder.target.deviation == pytest.approx(np.sqrt(variance))


@pytest.mark.parametrize("gaps", ["anywhere", "where stopped and elsewhere", "only where passed", "only where stopped"])
def test_gaps_in_a_funnel_leave_its_rates_as_they_are(spark, tmp_path, gaps):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(40_000), "site": 0, "click": random.random(40_000) < 0.5})
    rows["buy"] = 1.0 * (rows.click & (random.random(40_000) < 0.6))
    rows["spend"] = rows.buy * 10
    logged = rows.copy()
    for label, before in (("buy", "click"), ("spend", "buy")):
        passed, half = rows[before] > 0, random.random(40_000) < 0.5
        is_gap = {"anywhere": half, "where stopped and elsewhere": half | ~passed, "only where passed": half & passed}
        logged[label] = rows[label].mask(is_gap.get(gaps, ~passed))
    spend = {"column": "spend", "task": "regression", "loss": "tweedie", "given": "buy"}
    labels = [{"column": "click"}, {"column": "buy", "given": "click"}, spend]
    _, encoded = encoded_job(
        spark, tmp_path / "a", logged, labels=labels, features=[{"columns": "site", "buckets": 2}], split={"test": 0.4}
    )
    for split in ("train", "test"):
        stored = running.stored(encoded, split)
        rates = [np.average(stored[f"label_{place}"], weights=stored[f"weight_{place}"]) for place in (1, 2)]
        assert rates == pytest.approx([0.3, 3], rel=0.06)


def test_a_binary_label_of_minus_one_zero_and_one_is_refused(spark, tmp_path):
    with pytest.raises(DataError, match="'binary' of the input rows holds both -1 and 0"):
        encoded_job(spark, tmp_path / "a", drawn(0).assign(binary=np.arange(ROWS) % 3 - 1), label={"column": "binary"})
