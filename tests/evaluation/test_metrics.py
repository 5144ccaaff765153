import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn import metrics as theirs

from sparkwide.evaluation.confusion import MOST_CLASSES, cells_of, class_confusion, folded
from sparkwide.evaluation.curves import score_histograms
from sparkwide.evaluation.metrics import measure
from sparkwide.evaluation.report.confusion import confusion_of
from sparkwide.spark import session
from sparkwide.tasks import TASKS
from sparkwide.tasks.binary import Binary
from sparkwide.tasks.multiclass import Multiclass
from sparkwide.tasks.regression import Regression


def frame_of(spark, rows):
    schema = {"split": "string", "label": "double", "weight": "double", "group": "string", "slices": "array<string>"}
    schema["prediction"] = "array<double>" if isinstance(rows["prediction"][0], list) else "double"
    return spark.createDataFrame(
        rows.values.tolist(), ", ".join(f"`{name}` {schema[name]}" for name in rows)
    ).repartition(5)


@pytest.fixture(scope="module")
def scored():
    random = np.random.default_rng(0)
    label = (random.random(3000) < 0.3).astype(float)
    spread = np.clip(random.normal(0.4 + 0.2 * label, 0.25), 0, 1)
    split = np.resize(["wide", "narrow", "ties"], 3000)
    return pd.DataFrame(
        {
            "split": split,
            "label": label,
            "weight": random.integers(0, 4, 3000).astype(float),
            "prediction": np.select(
                [split == "narrow", split == "ties"], [0.001 + spread / 1000, spread.round(1)], spread
            ),
            "group": random.integers(0, 150, 3000).astype(str),
            "slices": [[name] for name in random.choice(["a", "b", "rare"], 3000, p=[0.5, 0.4, 0.1]).tolist()],
        }
    )


def expected_of(rows):
    y, p, w = rows.label, rows.prediction, rows.weight
    groups = [group for _, group in rows.groupby("group") if group.label[group.weight > 0].nunique() == 2]
    rate, logloss = np.average(y, weights=w), theirs.log_loss(y, p, sample_weight=w)
    return {
        "rows": (w > 0).sum(),
        "auc": theirs.roc_auc_score(y, p, sample_weight=w),
        "pr_auc": theirs.average_precision_score(y, p, sample_weight=w),
        "logloss": logloss,
        "baseline_logloss": theirs.log_loss(y, [0.25] * len(y), sample_weight=w),
        "accuracy": theirs.accuracy_score(y, p >= 0.5, sample_weight=w),
        "calibration": np.average(p, weights=w) / rate,
        "normalized_entropy": logloss / theirs.log_loss(y, [rate] * len(y), sample_weight=w),
        "group_auc": np.average(
            [theirs.roc_auc_score(g.label, g.prediction, sample_weight=g.weight) for g in groups],
            weights=[g.weight.sum() for g in groups],
        ),
    }


def test_binary_metrics_equal_scikit_learns_overall_and_by_slice(spark, scored):
    ours = measure(frame_of(spark, scored), Binary(), 0.25, ["s"], most_values=2)
    for split, rows in scored.groupby("split"):
        assert set(ours[split]["slices"]["s"]) == {"a", "b"}
        for figures, part in [(ours[split], rows), (ours[split]["slices"]["s"]["a"], rows[rows.slices.str[0] == "a"])]:
            expected = expected_of(part)
            assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-9)
            assert all(low <= figures[name] <= high for name, (low, high) in figures["intervals"].items())


def test_ranks_carry_over_from_batch_to_batch_and_a_heavy_split_does_not_blur_a_light_one(spark, scored):
    rows = scored.drop(columns="group").assign(weight=scored.weight * np.where(scored.split == "narrow", 1e12, 1e-6))
    with session.settings(spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": "37"}):
        ours = measure(frame_of(spark, rows), Binary(), 0.25)
    for split, own in scored.groupby("split"):
        expected = {name: value for name, value in expected_of(own).items() if name != "group_auc"}
        assert {name: ours[split][name] for name in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
def test_the_interval_of_group_auc_is_that_of_a_sample_of_groups(spark, scored):
    rows = scored[scored.split == "wide"].reset_index(drop=True)
    groups = [group for _, group in rows.groupby("group") if group.label[group.weight > 0].nunique() == 2]
    aucs = np.array([theirs.roc_auc_score(g.label, g.prediction, sample_weight=g.weight) for g in groups])
    sizes = np.array([g.weight.sum() for g in groups])
    draws = np.random.default_rng(0).integers(0, len(groups), (4000, len(groups)))
    expected = np.quantile(np.average(aucs[draws], weights=sizes[draws], axis=1), [0.025, 0.975])
    ours = measure(frame_of(spark, rows), Binary(), 0.25)["wide"]
    assert ours["intervals"]["group_auc"] == pytest.approx(expected, abs=0.007)


def test_curves_suit_one_positive_in_ten_thousand(spark):
    """A million rows, of which the negatives are sampled."""
    random = np.random.default_rng(0)
    p = np.exp(random.normal(-10.3, 1.5, 1_000_000)).clip(max=1)
    y = random.random(len(p)) < p
    rows = pd.DataFrame({"split": "test", "label": y * 1.0, "weight": np.where(y, 1.0, 20.0), "prediction": p})
    rows = rows[y | (rows.index % 20 == 0)]
    curves = score_histograms(spark.createDataFrame(rows))["test"].curves(y.sum())
    precision, recall, _ = theirs.precision_recall_curve(rows.label, rows.prediction, sample_weight=rows.weight)
    assert sum(x < 0.25 for x, _ in curves.precision_recall) > 15
    for x, ours in curves.precision_recall:
        assert np.isclose(ours, precision[np.isclose(recall, x)]).any()
    predicted, observed = np.array(curves.calibration).T
    assert len(predicted) == 5
    assert predicted[-1] > 50 * predicted[0]
    np.testing.assert_allclose(observed, predicted, rtol=0.6)


def test_the_table_of_thresholds(spark, scored):
    rows = scored[scored.split == "wide"]
    table = score_histograms(frame_of(spark, scored))["wide"].thresholds().to_pylist()
    assert len(table) == 1001
    for k in (0, 250, 500, 1000):
        tn, fp, fn, tp = theirs.confusion_matrix(
            rows.label, rows.prediction >= k / 1000, sample_weight=rows.weight
        ).ravel()
        rates = {"fpr": fp / (fp + tn), "tpr": tp / (tp + fn), "recall": tp / (tp + fn), "precision": tp / (tp + fp)}
        assert table[k] == pytest.approx({"threshold": k / 1000, "tn": tn, "fp": fp, "fn": fn, "tp": tp} | rates)


def test_regression_and_multiclass_metrics(spark):
    random = np.random.default_rng(0)
    y, p = random.integers(0, 3, 200).astype(float), random.dirichlet([1, 1, 1], 200)
    rows = pd.DataFrame({"split": "test", "label": y, "weight": 1.0, "prediction": p[:, 0]})
    ours = measure(frame_of(spark, rows), Regression(), 1.0)["test"]
    expected = (
        theirs.root_mean_squared_error(y, p[:, 0]),
        theirs.mean_absolute_error(y, p[:, 0]),
        np.sqrt(((y - 1) ** 2).mean()),
    )
    assert (ours["rmse"], ours["mae"], ours["baseline_rmse"]) == pytest.approx(expected)
    frame, target = (
        frame_of(spark, rows.assign(prediction=p.tolist())),
        Multiclass(classes=tuple("abc"), prior=(-1,) * 3),
    )
    ours = measure(frame, target, None)["test"]
    assert (ours["logloss"], ours["accuracy"]) == pytest.approx(
        (theirs.log_loss(y, p), theirs.accuracy_score(y, p.argmax(1)))
    )
    assert class_confusion(frame, target)["test"].tolist() == theirs.confusion_matrix(y, p.argmax(1)).tolist()


def test_ranking_metrics_go_by_weight_and_leave_out_lone_rows_and_those_that_do_not_count(spark):
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(80), random.integers(1, 7, 80))
    rows = pd.DataFrame(
        {
            "split": "test",
            "label": random.choice([0.0, 0, 1, 2], len(group)),
            "weight": random.choice([0.0, 1, 2], len(group)) * random.choice([1, 9], 80)[group],
            "prediction": random.normal(size=len(group)),
            "group": group.astype(str),
        }
    )
    rows["slices"] = [["counts" if weight else "weightless"] for weight in rows.weight]
    ours = measure(frame_of(spark, rows), TASKS["ranking"](prior=[0]), 0.0, ["s"], k=3)["test"]

    wanted, weights = [], []
    for _, own in rows[rows.weight > 0].sort_values("prediction", ascending=False).groupby("group"):
        if len(own) > 1 and (hits := own.label.to_numpy() > 0).any():
            ndcg = theirs.ndcg_score([2**own.label - 1], [own.prediction], k=3)
            wanted.append([ndcg, hits[:3].sum() / hits.sum(), 1 / (hits.argmax() + 1), np.log(len(own))])
            weights.append(own.weight.mean())
    keys = ("ndcg@3", "recall@3", "mrr", "baseline_listwise_loss")
    assert [ours[key] for key in keys] == pytest.approx(np.average(wanted, axis=0, weights=weights))
    assert (ours["ranked_groups"], ours["rows"]) == (len(wanted), (rows.weight > 0).sum())
    assert list(ours["slices"]["s"]) == ["counts"]


def test_the_confusion_of_many_classes_is_bounded_and_loses_no_weight():
    matrix, classes = np.diag(np.arange(1000.0)) + np.eye(1000, k=1), [f"c{number}" for number in range(1000)]
    figures = folded(matrix, classes, MOST_CLASSES)
    assert len(json.dumps(figures, indent=1)) < 150_000
    assert np.sum(figures["confusion_matrix"]) == matrix.sum() == cells_of(matrix, classes)["weight"].to_numpy().sum()
    assert confusion_of(figures) == confusion_of({"classes": classes, "confusion_matrix": matrix})


def test_the_reported_auc_is_that_of_the_written_predictions(trained):
    written = pq.read_table(trained.folder / "predictions")
    reported = json.loads(Path(trained.job.workdir, "metrics.json").read_text())["test"]
    assert reported["rows"] == len(written)
    assert reported["auc"] == pytest.approx(theirs.roc_auc_score(written["click"], written["prediction"]), abs=1e-6)
