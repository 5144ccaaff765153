"""Whole days in a row, between which the job's features change and its vocabularies fill up."""

import logging

import numpy as np
import pyarrow as pa
import pytest

from sparkwide import Job, JobError
from sparkwide.dataset.stage import encode
from sparkwide.models.bundle import Bundle
from sparkwide.storage.location import Location
from sparkwide.training.plan import check_continuation
from sparkwide.values.text import hashes
from tests import generated
from tests.running import changed, tables_of, train_here

STILL = {"type": "adagrad", "learning_rate": 1e-9}


def job_of(folder, counts, features, **settings):
    """Each item has its count of rows. The label depends on the item, the site and the price."""
    random = np.random.default_rng(len(counts))
    item = np.repeat(list(counts), list(counts.values()))
    site, price = random.integers(0, 3, len(item)), random.normal(size=len(item))
    y = np.array([ord(x) for x in item]) % 5 + site + 3 * price
    folder.mkdir()
    return Job.of(
        workdir=str(folder),
        input={"path": generated.write(pa.table({"item": item, "site": site, "price": price, "y": y}), f"{folder}.pq")},
        label={"column": "y", "task": "regression"},
        split={"valid": 0, "test": 0},
        features=features,
        **{"model": {"type": "wide"}} | settings,
    )


ITEM, SITE = {"columns": "item", "encoding": "onehot", "max_size": 4}, {"columns": "site", "encoding": "onehot"}
MEANS = {"columns": "item", "encoding": "target", "max_size": 4}


@pytest.fixture(scope="module")
def first(spark, tmp_path_factory):
    counts = {"a": 400, "b": 300, "c": 200, "d": 100}
    optimizer = {"wide": STILL | {"learning_rate": 0.1}}
    job = job_of(tmp_path_factory.mktemp("days") / "1", counts, [ITEM, SITE, MEANS], optimizer=optimizer)
    encode(spark, job)
    train_here(job)
    return job


def next_day(spark, parent, folder, counts, features):
    train = {"init_from": f"{parent.workdir}/model", "steps": 1, "shard_tables": True}
    job = job_of(folder, counts, features, optimizer={"wide": STILL}, train=train)
    encoded = encode(spark, job)
    train_here(job, replicas=2)
    return job, encoded


def vocabulary_of(job):
    """Returns the id and the wide weight of each item in the model's vocabulary."""
    model = Bundle.open(Location.of(f"{job.workdir}/model"))
    name = next(f.name for f in model.encoder.features if (f.columns, f.encoding) == (("item",), "onehot"))
    entries = model.encoder.open_vocabularies(model.root).read(name, ["value", "id"]).to_pydict()
    weights = tables_of(job)["wide.weights.npy"][model.manifest.layout.spaces[0].offsets[name] :, 0]
    ids = dict(zip(entries["value"], entries["id"], strict=True))
    assert model.encoder.by_name[name].size == len(ids) + 2
    return ids, {value: weights[id_] for value, id_ in ids.items()}


@pytest.mark.slow
def test_full_tables_evict_what_was_seen_longest_ago_while_the_features_move(spark, first, tmp_path, caplog):
    ids, weights = vocabulary_of(first)
    assert ids == {"a": 2, "b": 3, "c": 4, "d": 5}
    assert min(map(abs, weights.values())) > 1e-3

    # The blocks swap their places, and so the two features of `item` swap their names.
    features = [{"columns": "price", "encoding": "numeric"}, MEANS, ITEM]
    with caplog.at_level(logging.INFO, "sparkwide"):
        second, encoded = next_day(spark, first, tmp_path / "2", {"d": 50, "c": 20, "e": 10}, features)
    changes = [message for message in caplog.messages if message.startswith("warm start")]
    assert changes == ["warm start: the feature 'price' is new.", "warm start: the feature 'site' is gone."]
    now, now_weights = vocabulary_of(second)
    assert now == {"a": 2, "e": 3, "c": 4, "d": 5}
    assert now_weights == pytest.approx({"a": weights["a"], "e": 0, "c": weights["c"], "d": weights["d"]}, abs=1e-6)
    sums = encoded.vocabularies.look_up("item", hashes(pa.array(list("abcde"))).to_numpy())
    np.testing.assert_allclose(sums[:, 0], [400, 0, 220, 150, 10], rtol=1e-5)

    # A lower limit moves `d` to a lower id. Of two new values, only the far more frequent one displaces a known one.
    counts = {"d": 30, "c": 10, "e": 9, "f": 19, "g": 50}
    third, _ = next_day(spark, second, tmp_path / "3", counts, [ITEM | {"max_size": 3}])
    last, last_weights = vocabulary_of(third)
    assert last == {"d": 2, "g": 3, "c": 4}
    assert last_weights == pytest.approx({"d": weights["d"], "g": 0, "c": weights["c"]}, abs=1e-6)


def test_a_change_of_standardize_is_refused(first):
    parent = Bundle.open(Location.of(f"{first.workdir}/model"))
    with pytest.raises(JobError, match=r"label\.standardize changed from True to False"):
        check_continuation(changed(first, label__standardize=False), parent)
