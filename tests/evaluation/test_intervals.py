"""Intervals, against DeLong's formula, a bootstrap of scikit-learn's metrics, and their own promise of 95%."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn import metrics as theirs

from sparkwide.evaluation.judging import beats_baseline, is_below_baseline, shortage
from sparkwide.evaluation.metrics import figures_of, measure, totals
from sparkwide.registry.comparison import compare
from sparkwide.spark import session
from sparkwide.tasks.binary import Binary
from sparkwide.tasks.metric import no_observations
from sparkwide.tasks.multiclass import Multiclass
from sparkwide.tasks.regression import Regression


def clicks(count, seed, shift=-1.0, weighted=True):
    """Two models that see the truth through some noise."""
    random = np.random.default_rng(seed)
    truth = shift + 1.2 * random.normal(size=count)
    label = (random.random(count) < expit(truth)).astype(float)
    weight = random.choice([0, 0.5, 1, 3], count) * (2 - label) if weighted else 1.0
    candidate, live = (expit((truth + noise * random.normal(size=count)).round(1)) for noise in (0.5, 0.8))
    return pd.DataFrame({"label": label, "weight": weight, "candidate": candidate, "live": live})


def log_loss(y, p, w):
    return np.average(-np.log(np.where(y == 1, p, 1 - p)), weights=w)


def of_clicks(y, p, w):
    rate, loss = np.average(y, weights=w), log_loss(y, p, w)
    return {
        "logloss": loss,
        "relative_loss": loss / log_loss(y, 0.2, w),
        "normalized_entropy": loss / log_loss(y, rate, w),
        "auc": theirs.roc_auc_score(y, p, sample_weight=w),
        "pr_auc": theirs.average_precision_score(y, p, sample_weight=w),
        "accuracy": np.average((p >= 0.5) == y, weights=w),
        "calibration": np.average(p, weights=w) / rate,
        "mean_label": rate,
    }


def of_two_models(rows, w):
    y, ours, live = (rows[name].to_numpy() for name in ("label", "candidate", "live"))
    figures = of_clicks(y, ours, w)
    return figures | {
        "against_live": figures["logloss"] / log_loss(y, live, w),
        "auc_difference": figures["auc"] - theirs.roc_auc_score(y, live, sample_weight=w),
    }


def assert_as_bootstrapped(intervals, statistics, weights):
    """Both ends lie within a tenth of the interval's width."""
    counts = np.random.default_rng(1).multinomial(len(weights), [1 / len(weights)] * len(weights), 400)
    samples = pd.DataFrame([statistics(weights * times) for times in counts])
    for name, value in statistics(weights).items():
        reach = 1.96 * samples[name].std()
        assert intervals[name] == pytest.approx([value - reach, value + reach], abs=reach / 5), name


@pytest.mark.slow
def test_weighted_intervals_are_those_of_a_bootstrap(spark):
    rows = clicks(2000, seed=0)
    each, paired = compare(spark.createDataFrame(rows), Binary(), 0.2)
    expected = of_two_models(rows, rows.weight)
    assert (paired["relative_loss"], paired["auc_difference"], each["candidate"]["pr_auc"]) == pytest.approx(
        (expected["against_live"], expected["auc_difference"], expected["pr_auc"])
    )
    differences = {"against_live": paired["intervals"]["relative_loss"], **paired["intervals"]}
    intervals = differences | each["candidate"]["intervals"]
    assert_as_bootstrapped(intervals, lambda w: of_two_models(rows, w), rows.weight.to_numpy())


@pytest.mark.parametrize("shuffles_to_group", ["false", "true"])
def test_the_difference_in_auc_has_delongs_interval(spark, shuffles_to_group):
    """Spark may shuffle rows anew to group them, which Spark 3.5 does by itself when the cell is a constant."""
    rows = clicks(1500, seed=2, weighted=False)
    yes, no = (rows[rows.label == label] for label in (1, 0))
    ours, live = (np.sign(np.subtract.outer(yes[m].to_numpy(), no[m].to_numpy())) / 2 for m in ("candidate", "live"))
    pairs = ours - live
    reach = 1.96 * np.sqrt(pairs.mean(axis=1).var() / len(yes) + pairs.mean(axis=0).var() / len(no))
    with session.settings(spark, {"spark.sql.requireAllClusterKeysForDistribution": shuffles_to_group}):
        _, paired = compare(spark.createDataFrame(rows), Binary(), 0.2)
    assert paired["intervals"]["auc_difference"] == pytest.approx([pairs.mean() - reach, pairs.mean() + reach])


def test_other_tasks_have_the_intervals_of_a_bootstrap(spark):
    random = np.random.default_rng(0)
    p, w = random.normal(5, 2, 2000), random.choice([0.5, 1, 3], 2000)
    y = p + random.normal(size=2000)
    rows = spark.createDataFrame(pd.DataFrame({"split": "test", "label": y, "prediction": p, "weight": w}))

    def of_numbers(w):
        rmse, baseline = (np.sqrt(np.average((y - guess) ** 2, weights=w)) for guess in (p, 5))
        means = {"mae": np.average(abs(y - p), weights=w), "mean_error": np.average(p - y, weights=w)}
        return means | {"rmse": rmse, "relative_loss": rmse / baseline, "calibration": (p @ w) / (y @ w)}

    assert_as_bootstrapped(measure(rows, Regression(), 5.0)["test"]["intervals"], of_numbers, w)

    shares, classes = random.dirichlet([2, 2, 2], 2000), random.integers(0, 3, 2000)
    table = pd.DataFrame({"split": "test", "label": classes * 1.0, "prediction": shares.tolist(), "weight": w})
    found = measure(spark.createDataFrame(table), Multiclass(classes=tuple("abc"), prior=(-1,) * 3), None)
    terms = {"logloss": -np.log(shares[np.arange(2000), classes]), "accuracy": shares.argmax(1) == classes}
    assert_as_bootstrapped(
        found["test"]["intervals"], lambda w: {name: np.average(x, weights=w) for name, x in terms.items()}, w
    )


@pytest.mark.parametrize(
    ("count", "shift", "weighted"), [(300, -1, True), (700, -3.7, False)], ids=["weighted", "rare"]
)
@pytest.mark.slow
def test_about_95_intervals_in_100_hold_the_truth(spark, count, shift, weighted):
    """With some 45 and 30 positives in each sample, which is near the fewest that get intervals."""
    population = clicks(300 * count, seed=3, shift=shift, weighted=weighted)
    truth = of_two_models(population, population.weight)

    def metrics(rows):
        ours, live = (Binary().metrics(rows, model, 0.2) for model in ("candidate", "live"))
        ours["against_live"] = ours["logloss"].relative_to(live["logloss"])
        ours["auc_difference"] = ours["auc"].minus(live["auc"])
        return ours

    rows = spark.createDataFrame(population.assign(cell=(population.index // count).astype(str)))
    samples = totals(rows, Binary(), ["candidate", "live"], metrics).values()
    judged = [x for own in samples if not (x := figures_of(own, Binary(), metrics(no_observations())))["too_few"]]
    assert len(judged) > 280
    coverage = {
        name: np.mean([low <= value <= high for low, high in (figures["intervals"][name] for figures in judged)])
        for name, value in truth.items()
    }
    assert coverage == pytest.approx(dict.fromkeys(truth, 0.95), abs=0.04)


def test_few_positives_prove_nothing(spark):
    def split(name, positives, heaviest=1.0):
        label = (np.arange(600) < positives) * 1.0
        weight = np.where(np.arange(600) == 0, heaviest, 1.0)
        return pd.DataFrame({"split": name, "label": label, "prediction": 0.001 + label / 2, "weight": weight})

    splits = [split("none", 0), split("one", 1), split("three", 3), split("enough", 20), split("all", 600)]
    found = measure(spark.createDataFrame(pd.concat([*splits, split("heavy", 30, 29.0)])), Binary(), 0.005)
    assert {name: shortage(figures) for name, figures in found.items()} == {
        "none": "no positives",
        "one": "only 1 positive",
        "three": "only 3 positives",
        "enough": None,
        "all": "no negatives",
        "heavy": "only 3.9 positives in effect, given the weights",
    }
    assert [name for name, figures in found.items() if beats_baseline(figures)] == ["enough"]
    three = found["three"]
    assert (is_below_baseline(three), three["auc"], three["intervals"]["logloss"]) == (True, 1, None)
    assert three["intervals"]["auc"] == pytest.approx(stats.binomtest(3, 3).proportion_ci(method="wilson"), abs=0.01)
    for name, positives in (("none", 0), ("three", 3)):
        wilson = stats.binomtest(positives, 600).proportion_ci(method="wilson")
        assert found[name]["intervals"]["mean_label"] == pytest.approx(wilson, abs=1e-6)
    assert (found["none"]["auc"], found["none"]["intervals"]["auc"]) == (None, None)
