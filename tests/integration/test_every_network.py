"""Each network and each encoding through workers, resuming, a warm start, the gate and export.

`test_every_task.py` takes each task the same way, with the networks that are left out here, and `tests/retrieval`
takes `two_tower`.
"""

from threading import Event
from typing import get_args

import numpy as np
import pytest

import sparkwide
from sparkwide.config.features import Encoding
from sparkwide.dataset.stage import encode
from sparkwide.errors import Interrupted
from sparkwide.models.networks import NETWORKS
from tests import generated
from tests.integration.test_every_task import TASKS
from tests.paths import ROOT
from tests.running import portable_predictions, report_of, train_here

SHARED = [
    {"columns": ["item"], "encoding": "onehot"},
    {"columns": ["vector"], "encoding": "vector"},
]
FEATURES = {
    "onehot": {"columns": ["seen"], "share": "item", "max_length": 4},
    "hash": {"cross": ["site", "device"], "buckets": 100},
    "split_hash": {"columns": ["site"]},
    "ids": {"columns": ["slot"]},
    "bucketize": {"columns": ["price"], "buckets": 8},
    "numeric": {"columns": ["price"]},
    "time": {"columns": ["at"]},
    "target": {"columns": ["site"]},
}
LABELS = [
    {"column": "click"},
    {"column": "value", "task": "regression"},
    {"column": "grade", "task": "multiclass"},
    {"column": "grade", "task": "ranking", "group": "query"},
]
COVERED = {sections.get("model", {}).get("type", "wide_deep") for sections in TASKS.values()}
OTHERS = [network for network in NETWORKS if network not in (*COVERED, "two_tower")]
RANDOM = np.random.default_rng(3)
ENCODINGS_BY_NETWORK = dict(zip(OTHERS, np.array_split(RANDOM.permutation(list(FEATURES)), len(OTHERS)), strict=True))
LABEL_BY_NETWORK = dict(zip(OTHERS, RANDOM.permutation(np.resize(LABELS, len(OTHERS))), strict=True))


def test_no_encoding_is_left_out():
    assert {*FEATURES, *(block["encoding"] for block in SHARED)} == set(get_args(Encoding))


@pytest.mark.parametrize("network", OTHERS)
@pytest.mark.usefixtures("with_xla")
def test_a_network_resumes_on_more_replicas_starts_warm_passes_the_gate_and_is_exported(
    spark, tmp_path, monkeypatch, network
):
    monkeypatch.syspath_prepend(ROOT / "conf/networks")
    encodings = sorted({*map(str, ENCODINGS_BY_NETWORK[network]), *["onehot"] * (network == "din")})
    own = {"network": "gated:Gated", "arguments": {"units": 8}} if network == "custom" else {"hidden": [8]}

    def day(number):
        rows, live = generated.outcomes(2000, number), str(tmp_path / "live")
        job = sparkwide.Job.of(
            workdir=str(tmp_path / f"day{number}"),
            as_of=f"2024-05-0{number}",
            input={"path": generated.write(rows, tmp_path / f"{number}.parquet")},
            label=LABEL_BY_NETWORK[network],
            split={"valid": 0, "test": 0.3},
            features=SHARED + [FEATURES[encoding] | {"encoding": encoding} for encoding in encodings],
            model={"type": network, "embedding_dim": 4} | own,
            optimizer={"layers": {"learning_rate": 0.02}},
            train={"epochs": 3, "batch_size": 64, "shard_tables": True, "init_from": live, "cold_start": True},
            promote={"to": live, "tolerance": 0.05, "max_auc_drop": 0.02},
        )
        return job, encode(spark, job)

    first, encoded = day(1)
    (stop := Event()).set()
    with pytest.raises(Interrupted):
        train_here(first, stop=stop)
    parent = train_here(first, replicas=2)
    assert report_of(first)["resumed_from_step"] > 0
    assert [epoch["rows"] for epoch in report_of(first)["epochs"]] == [encoded.rows("train")] * 3
    assert sparkwide.promote(first, spark).reasons == []

    second, _ = day(2)
    model, verdict = train_here(second), sparkwide.promote(second, spark)
    assert (verdict.reasons, report_of(second)["init_from"]) == ([], parent.model_id)
    assert report_of(second)["epochs"][0]["loss"] < report_of(first)["epochs"][0]["loss"]
    assert verdict.metrics["candidate"]["relative_loss"] < 0.98

    rows = generated.outcomes(200, seed=9)
    wanted = model.probabilities(rows) if len(model.classes) else model.predict(rows)[:, None]
    found = portable_predictions(f"{second.workdir}/model", tmp_path / "onnx", rows)
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)
