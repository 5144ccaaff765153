from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from sklearn import metrics

import sparkwide
from sparkwide.evaluation.metrics import losses
from sparkwide.tasks.binary import Binary
from sparkwide.tasks.multiclass import Multiclass
from sparkwide.tasks.regression import Regression


def test_importance_finds_the_features_that_made_the_label(report):
    assert report.insights.features[0].name == "site"
    signal = min(report.features[name].importance for name in ("site", "item", "price"))
    noise = max(abs(report.features[name].importance) for name in ("user", "tags", "seen", "at.hour"))
    assert signal > 3 * noise


def test_a_column_s_encodings_and_crosses_are_shuffled_as_one(report, trained):
    model = sparkwide.load(report.run.bundle.root.path)
    rows = trained.rows.select([name for name in trained.rows.column_names if name != "click"])
    order = np.random.default_rng(0).permutation(len(rows))
    intact = metrics.log_loss(trained.rows["click"], model.predict(rows))
    for column in ("price", "site"):
        mixed = rows.set_column(rows.schema.get_field_index(column), column, rows[column].take(order))
        rise = metrics.log_loss(trained.rows["click"], model.predict(mixed)) - intact
        assert report.features[column].importance == pytest.approx(rise, rel=0.3)
    assert report.features["price"].importance == report.features["price:bucketize"].importance


def test_weights_have_real_names_and_the_right_sign(report, trained):
    weights = report.insights.weights
    positive, negative = ({weight.name for weight in side} for side in (weights.positive, weights.negative))
    assert {"site=shop", "site=<script>alert(1)</script>", "site=(missing)"} <= positive
    assert {"site=news", 'site=""'} <= negative
    (bucket,) = trained.result.model.to_csr(
        trained.rows[:1].to_pylist()[0] | {"site": "news", "device": "phone"}, ["site_x_device"]
    ).indices
    assert f"site × device in bucket {bucket}" in negative
    for names, sign in ((positive, 1), (negative, -1)):
        items = [int(name.removeprefix("item=")) for name in names if name.startswith("item=")]
        assert set(np.sign(np.cos(items))) == {sign}


@pytest.mark.parametrize(("name", "buckets"), [("user", 500), ("tags", 64)])
def test_collision_rate_equals_a_direct_count(report, trained, name, buckets):
    cells = trained.rows[name].drop_null().cast(pa.string()).to_pylist()
    values = {value for cell in cells for value in cell.split("|") if value}
    sizes = Counter(xxhash.xxh64_intdigest(value.encode()) % buckets for value in values)
    expected = sum(size for size in sizes.values() if size > 1) / len(values)
    assert expected > 0
    assert report.features[name].collision_rate == pytest.approx(expected)


def test_rates_are_given_where_they_apply(report):
    price, item = report.features["price"], report.features["item"]
    assert price.missing_rate == pytest.approx(0.1, abs=0.02)
    assert (price.unknown_rate, price.collision_rate) == (None, None)
    assert (item.size, item.unknown_rate, item.collision_rate) == (32, 0, None)


def test_each_task_s_loss_equals_scikit_learn_s(spark):
    random = np.random.default_rng(0)
    shares, labels, weights = random.dirichlet([1, 1, 1], 50), random.integers(0, 3, 50), random.random(50)
    cases = [
        (Multiclass(classes=("a", "b", "c"), prior=(0, 0, 0)), shares, labels, metrics.log_loss),
        (Binary(), shares[:, :1], labels % 2, metrics.log_loss),
        (Regression(), shares[:, :1], labels, metrics.root_mean_squared_error),
    ]
    for target, predictions, truth, reference in cases:
        expected = reference(truth, predictions, sample_weight=weights)
        values = predictions.tolist() if target.classes else predictions[:, 0].tolist()
        rows = zip(["all"] * 50, truth.astype(float).tolist(), weights.tolist(), values, strict=True)
        frame = spark.createDataFrame(list(rows), ["cell", "label", "weight", "prediction"])
        assert losses(frame, target) == {"all": pytest.approx(expected)}
