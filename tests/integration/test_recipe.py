"""`init` and then `run`, on made-up data whose truth is known."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import sparkwide
from tests import generated
from tests.advice.support import command

pytestmark = pytest.mark.integration


def vectors(random, rows):
    x = random.normal(size=(rows, 32))
    return {"embedding": pa.array(x.tolist())}, x @ np.random.default_rng(0).normal(0, 0.4, 32)


def meaningless_ids(random, rows):
    ids = {f"id{size}": [f"v{x}" for x in random.integers(0, size, rows)] for size in (40, 400, 4000, 15_000)}
    return ids | {"signal": (x := random.normal(size=rows))}, x


@pytest.mark.parametrize(("draw", "rows", "allowed"), [(vectors, 15_000, 0.015), (meaningless_ids, 30_000, 0.01)])
def test_the_model_comes_close_to_the_truth_on_new_rows(spark, tmp_path, monkeypatch, draw, rows, allowed):
    def table(seed):
        columns, logit = draw(random := np.random.default_rng(seed), rows)
        return pa.table(columns | {"y": random.random(rows) < 1 / (1 + np.exp(-logit))}), logit

    monkeypatch.chdir(tmp_path)
    command("init", generated.write(table(1)[0], tmp_path / "rows.parquet"), "--label", "y")
    model, (fresh, truth) = sparkwide.run(sparkwide.load_job("job.toml"), spark=spark).model, table(2)
    gap = roc_auc_score(fresh["y"], truth) - roc_auc_score(fresh["y"], model.predict(fresh))
    print(f"{gap:.4f} below the truth's AUC")
    assert gap < allowed
