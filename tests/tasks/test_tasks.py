"""Each task's loss and metrics against scikit-learn, SciPy and plain NumPy."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import special
from sklearn import metrics

from sparkwide import DataError, Job, JobError
from sparkwide.dataset.stage import encode
from sparkwide.evaluation.metrics import measure
from sparkwide.tasks import TASKS

RANDOM = np.random.default_rng(5)
ROWS = 300
AMOUNTS = RANDOM.poisson(1, ROWS) * RANDOM.gamma(2, 3, ROWS)
OUTPUTS, WEIGHTS = RANDOM.normal(size=(ROWS, 1)), RANDOM.uniform(0.1, 2, ROWS)


def measured(spark, target, constant, k=10, **columns):
    rows = spark.createDataFrame(pd.DataFrame({"split": "test", "weight": 1.0} | columns))
    return measure(rows, target, constant, k=k)["test"]


def huber(y, predicted, sample_weight):
    return np.average(special.huber(2.0, y - predicted), weights=sample_weight)


@pytest.mark.parametrize(
    ("task", "fitted", "oracle", "scale"),
    [
        ("poisson", {"unit": 4.0, "dispersion": 3.0}, metrics.mean_poisson_deviance, 4 * 2 * 3),
        (
            "tweedie",
            {"unit": 4.0, "power": 1.3},
            lambda *x, **w: metrics.mean_tweedie_deviance(*x, **w, power=1.3),
            4**0.7 * 2,
        ),
        ("huber", {"delta": 2.0, "deviation": 3.0}, huber, 9),
        (
            "quantile",
            {"quantile": 0.9, "deviation": 3.0},
            lambda *x, **w: metrics.mean_pinball_loss(*x, **w, alpha=0.9),
            3,
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_loss_is_the_same_in_training_and_in_spark(spark, task, fitted, oracle, scale):
    target, outputs = TASKS[task](prior=[1.5], **fitted), tf.constant(OUTPUTS, tf.float32)
    predictions = target.predict(outputs).numpy().astype(float)
    constant = float(target.predict(tf.zeros([1, 1]))[0, 0])
    wanted = oracle(AMOUNTS, predictions[:, 0], sample_weight=WEIGHTS)
    trained = target.loss(outputs, tf.constant(AMOUNTS, tf.float32))
    figures = measured(spark, target, constant, label=AMOUNTS, weight=WEIGHTS, prediction=predictions[:, 0])
    found = [
        scale * np.average(trained, weights=WEIGHTS),
        figures[target.LOSS],
    ]
    assert found == pytest.approx([wanted] * 2, rel=1e-5)
    assert figures[f"baseline_{target.LOSS}"] == pytest.approx(
        oracle(AMOUNTS, np.full(ROWS, constant), sample_weight=WEIGHTS)
    )


def test_ranking_metrics_are_the_mean_over_the_orders_of_ties(spark):
    groups = np.repeat(np.arange(60), RANDOM.integers(2, 7, 60))
    labels, scores = (RANDOM.choice(x, len(groups)) for x in ([0.0, 0, 0, 1, 2], [-1.0, 0, 0.5, 2]))
    target = TASKS["ranking"](prior=[0])
    figures = measured(spark, target, 0.0, k=3, label=labels, prediction=scores, group=groups.astype(str))

    wanted = []
    for own in (groups == group for group in np.unique(groups[labels > 0])):
        y, s, gains = labels[own], scores[own], 2 ** labels[own] - 1
        lists = [y[list(order)] > 0 for order in permutations(range(len(y))) if (np.diff(s[list(order)]) <= 0).all()]
        recall, rank = np.mean([(x[:3].sum() / x.sum(), 1 / (x.argmax() + 1)) for x in lists], axis=0)
        loss = -gains @ special.log_softmax(s) / gains.sum()
        wanted.append([metrics.ndcg_score([gains], [s], k=3), recall, rank, loss, np.log(len(y))])
    keys = ("ndcg@3", "recall@3", "mrr", "listwise_loss", "baseline_listwise_loss")
    assert [figures[key] for key in keys] == pytest.approx(np.mean(wanted, axis=0))
    assert (figures["ranked_groups"], figures["rows"]) == (len(wanted), len(groups))

    firsts = tf.constant(np.searchsorted(groups, groups), tf.int32)
    trained = target.loss(tf.constant(scores[:, None], tf.float32), tf.constant(labels, tf.float32), firsts)
    assert np.sum(trained) / len(wanted) == pytest.approx(figures["listwise_loss"], rel=1e-5)
    shifted = measured(spark, target, 0.0, label=labels, prediction=scores + 1000, group=groups.astype(str))
    assert shifted["listwise_loss"] == pytest.approx(figures["listwise_loss"])


def test_a_funnel_multiplies_by_the_step_before():
    visit, buy, spend = (
        TASKS["binary"](prior=[special.logit(0.2)]),
        TASKS["binary"](prior=[special.logit(0.05)]),
        TASKS["tweedie"](prior=[np.log(3)]),
    )
    first, own = (tf.constant(RANDOM.normal(0, 5, (100, 1)), tf.float32) for _ in range(2))
    passes = visit.predict(first).numpy()
    whole = [x.predict(x.in_funnel(own, visit.logits(first), visit.prior[0])) for x in (buy, spend)]
    np.testing.assert_allclose(whole[0], passes * special.expit(own + special.logit(0.05 / 0.2)), rtol=1e-4)
    np.testing.assert_allclose(whole[1], passes * np.exp(own) * 3 / 0.2, rtol=1e-4)


def job_of(workdir="w", **sections):
    return Job.of(workdir=str(workdir), features=[{"columns": "x"}], **sections)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"label": {"column": "y", "task": "ranking"}}, "ranking needs group"),
        ({"label": {"column": "y", "loss": "poisson"}}, "loss applies to"),
        ({"label": {"column": "y", "task": "regression", "exposure": "e"}}, "exposure applies to"),
        ({"labels": [{"column": "y", "given": "z"}, {"column": "z"}]}, "must name a binary label of an earlier"),
        ({"labels": [{"column": "y"}, {"column": "z", "task": "multiclass", "given": "y"}]}, "given applies to"),
        ({"labels": [{"column": "y"}, {"column": "Y"}]}, "a label twice"),
        ({"labels": [{"column": "y"}], "label": {"column": "z"}}, "either"),
        ({"labels": [{"column": "y"}, {"column": "z"}], "sample": {"negatives": 0.5}}, "with one label"),
        ({"label": {"column": "y", "task": "ranking", "group": "q"}, "sample": {"train": 0.5}}, "out of a ranking"),
        ({"label": {"column": "y", "task": "multiclass"}, "score": {"top": 1}}, "a class is none"),
        ({"label": {"column": "y"}, "score": {"per": "q"}}, "per needs top"),
        ({"label": {"column": "y"}, "tune": {"space": {"split": {"valid": [0.2]}}}}, "split.valid cannot be tuned"),
    ],
)
def test_what_makes_no_sense_is_refused(sections, message):
    with pytest.raises(JobError, match=message):
        job_of(**sections)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([{"column": "signed", "task": "regression", "loss": "tweedie"}], "cannot be negative for tweedie"),
        ([{"column": "odd", "task": "regression", "loss": "poisson", "exposure": "even"}], "the exposure, which must"),
        ([{"column": "odd"}, {"column": "even", "given": "odd"}], "must be 0 where 'odd' is"),
    ],
)
def test_a_label_that_breaks_its_rule_is_a_bad_row(spark, tmp_path, labels, message):
    rows = spark.range(50).selectExpr("id AS x", "id - 1 AS signed", "id % 2 AS odd", "1 - id % 2 AS even")
    with pytest.raises(DataError, match=message):
        encode(spark, job_of(tmp_path, labels=labels), rows)
