"""The compiled `wide` step gives the model that TensorFlow's step gives."""

import numpy as np
import pyarrow as pa
import pytest

from sparkwide import Job
from sparkwide.dataset.stage import encode
from sparkwide.training.fused import can_fuse
from sparkwide.training.group import Group
from sparkwide.training.plan import Training
from tests import generated
from tests.running import changed, on_copy, report_of, tables_of, train_here


def rows(count, seed):
    table, random = generated.clicks(count, seed), np.random.default_rng(seed)
    times = [random.lognormal(2, 3, len(bag)).tolist() for bag in table["seen"].to_pylist()]
    more = {"times": times, "vector": random.normal(size=(count, 2)).tolist(), "share": random.random(count)}
    return pa.table(table.to_pydict() | more)


@pytest.fixture(scope="module")
def job(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fused")
    features = [
        *(block for block in generated.FEATURES if block.get("columns") != ["seen"]),
        {"columns": "seen", "encoding": "onehot", "share": "item", "values": "times"},
        {"columns": "vector", "encoding": "vector"},
        {"columns": "item", "encoding": "hash", "buckets": 7, "use": "deep"},
    ]
    settings = generated.settings(
        folder,
        generated.write(rows(3000, 0), folder / "clicks.parquet"),
        features=features,
        label={"column": "click", "weight": "share"},
        sample={"negatives": 0.5},
        model={"type": "wide"},
        optimizer={"wide": {"l1": 0.2}},
    )
    encode(spark, job := Job.of(**settings))
    return job


@pytest.mark.slow
def test_the_fused_step_equals_tensorflows_and_each_resumes_the_other(job, tmp_path):
    fused, relayed, fresh = on_copy(job, tmp_path / "fused"), on_copy(job, tmp_path / "relayed"), rows(500, 1)
    assert can_fuse(Training.of(job), Group())
    wanted = train_here(job, replicas=2).predict(fresh)
    train_here(changed(relayed, train__epochs=1))
    train_here(changed(relayed, train__epochs=2), replicas=2)
    for other in (fused, relayed):
        np.testing.assert_allclose(train_here(other).predict(fresh), wanted, atol=1e-6)
        for name, table in tables_of(other).items():
            np.testing.assert_allclose(table, tables_of(job)[name], 1e-4, 1e-5)
        for ours, theirs in zip(*(report_of(x)["epochs"] for x in (other, job)), strict=True):
            assert (ours["rows"], ours["loss"]) == pytest.approx((theirs["rows"], theirs["loss"]), 1e-5)
        for ours, theirs in zip(*(report_of(x)["validations"] for x in (other, job)), strict=True):
            assert ours == pytest.approx(theirs, 1e-4)
    assert report_of(relayed)["resumed_from_step"] == 2 * Training.of(job).steps_per_epoch
    assert wanted.std() > 0.05


@pytest.mark.parametrize(
    "settings",
    [
        {"model__type": "wide_deep"},
        {"model__depth": 1},
        {"model__initializer": "normal"},
        {"train__average": 1},
        {"optimizer__wide": {"type": "adagrad"}},
        {"optimizer__wide__clip_value": 1},
        {"optimizer__wide__gradient": "mean"},
        {"optimizer__wide__lr_power": -1},
    ],
)
def test_what_the_core_does_not_compute_is_left_to_tensorflow(job, settings):
    assert not can_fuse(Training.of(changed(job, **settings)), Group())
