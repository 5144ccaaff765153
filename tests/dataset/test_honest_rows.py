"""Held-out rows are new to the model, and sampling is corrected once."""

import numpy as np
import pyarrow as pa
import pytest

import sparkwide
from sparkwide.dataset.stage import encode
from sparkwide.models.bundle import Bundle
from sparkwide.registry.unseen import scored_by_both
from sparkwide.storage.location import Location
from tests import generated
from tests.running import changed, stored, train_here


def job_over(folder, rows, **sections):
    folder.mkdir(exist_ok=True)
    defaults = {"label": {"column": "y"}, "features": [{"columns": ["x"], "buckets": 10_000}]}
    defaults |= {"model": {"type": "wide"}, "train": {"epochs": 1}}
    path = generated.write(pa.table(rows), folder / "rows.parquet")
    return sparkwide.Job.of(workdir=str(folder / "work"), input={"path": path}, **defaults | sections)


def test_negatives_that_are_carried_over_are_corrected_once(spark, tmp_path):
    def day(seed):
        random = np.random.default_rng(seed)
        rows = {"id": np.arange(4000) + 4000 * seed, "x": random.integers(0, 5, 4000), "y": random.random(4000) < 0.5}
        return job_over(tmp_path / str(seed), rows, sample={"source_negatives": 0.1}, split={"valid": 0.2, "test": 0.2})

    encode(spark, first := day(1))
    train_here(first)
    second = changed(day(2), train__init_from=f"{first.workdir}/model", train__learn_held_out=True)
    encoded = encode(spark, second)
    assert encoded.manifest.carried_over > 1000
    assert set(stored(encoded, "train")["weight"].to_pylist()) == {1}
    assert encoded.manifest.labels["label"].mean == pytest.approx(1 / 11, rel=0.1)


def test_ids_beyond_the_live_models_table_are_compared_for_neither_model(spark, tmp_path):
    def trained(name, ids):
        rows = {"id": np.arange(1000) + 1000 * ids, "x": np.arange(1000) % ids, "y": np.arange(1000) % 3 == 0}
        job = job_over(tmp_path / name, rows, features=[{"columns": ["x"], "encoding": "ids"}], split={"test": 0.5})
        encode(spark, job)
        train_here(job)
        return job, Bundle.open(Location.of(job.workdir) / "model")

    (_, live), (job, candidate) = trained("live", 10), trained("candidate", 20)
    rows = scored_by_both(spark, job, candidate, live).toPandas()
    assert len(rows) == pytest.approx(candidate.manifest.data.rows.test / 2, rel=0.15)
    assert rows.notna().all(axis=None)
