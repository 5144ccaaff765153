import numpy as np
import pandas as pd
import pytest

from sparkwide.dataset.sketches import distinct_count, distinct_registers
from tests import generated
from tests.days import Log
from tests.running import train_here


@pytest.mark.slow
def test_two_days_encoded_apart_train_the_same_model_as_their_rows_encoded_at_once(spark, tmp_path):
    """Every batch holds all rows, so that their order plays no part."""
    days = [generated.clicks(400, seed).to_pandas().drop(columns="id") for seed in (1, 2)]
    features = [
        *generated.FEATURES,
        {"columns": "site", "encoding": "hash"},
        {"columns": "item", "encoding": "split_hash"},
    ]
    sections = {"label": {"column": "click"}, "features": features, "split": {"valid": 0, "test": 0}}
    sections["model"] = {"embedding_dim": 4, "hidden": [8]}
    train = {"epochs": 5, "batch_size": 800}
    apart, at_once = (
        Log(spark, tmp_path / x, train=train | y, **sections) for x, y in (("a", {"window": 2}), ("b", {}))
    )
    apart.write(1, days[0]), apart.write(2, days[1]), at_once.write(2, pd.concat(days))
    ours, theirs = apart.encode(2), at_once.encode(2)
    assert [len({file.parent for file in x.files("train")}) for x in (ours, theirs)] == [2, 1]
    assert [f.size for f in ours.encoder.features] == [f.size for f in theirs.encoder.features]
    fresh = generated.clicks(200, 3)
    found, wanted = (train_here(log.job(2)).predict(fresh) for log in (apart, at_once))
    assert wanted.std() > 0.01
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("count", [0, 3, 300, 6000, 1_000_000])
def test_merged_sketches_count_the_distinct_keys(count):
    keys = np.random.default_rng(count).integers(-(2**63), 2**63 - 1, count)
    merged = np.maximum(distinct_registers(keys[: 2 * count // 3]), distinct_registers(keys[count // 3 :]))
    assert (merged == distinct_registers(keys)).all()
    assert distinct_count(merged) == pytest.approx(count, rel=0.06)
