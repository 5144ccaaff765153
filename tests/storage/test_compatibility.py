"""What a release stored opens whole. `tests/stored/write.py` writes the examples."""

import json
import logging
import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import sparkwide
from sparkwide.dataset.encoded import Encoded
from sparkwide.dataset.stage import encode
from sparkwide.storage.fingerprints import fingerprint
from tests.paths import STORED
from tests.running import report_of, train_here
from tests.stored.write import HOME, NETWORKS

each_version = pytest.mark.parametrize("runs", sorted(STORED.glob("runs-*")), ids=lambda folder: folder.name)


def check_predictions(model, folder, tolerance=1e-5):
    expected = json.loads((folder / "expected.json").read_text())
    predict = model.probabilities if len(model.classes) else model.predict
    np.testing.assert_allclose(predict(expected["rows"]), expected["predictions"], atol=tolerance)


def moved(example, root):
    """A copy, as if it had been written where it lies."""
    folder = shutil.copytree(example, root / example.name)
    for file in [*folder.rglob("*.json"), *folder.rglob("*.toml")]:
        file.write_text(file.read_text().replace(HOME, str(root)))
    for manifest in folder.glob("**/encoded/manifest.json"):
        document = json.loads(manifest.read_text())
        for version in document["sources"].values():
            version["digest"] = fingerprint(version["files"])
            for file in version["files"]:
                os.utime(file["path"], ns=(file["modified_ns"],) * 2)
        manifest.write_text(json.dumps(document))
    return folder


@each_version
@pytest.mark.parametrize("name", NETWORKS)
def test_a_bundle_predicts_the_same(runs, name):
    check_predictions(sparkwide.load(runs / name / "model"), runs / name)


@pytest.mark.slow
def test_the_shards_of_a_checkpoint_resume_to_the_same_model(tmp_path):
    folder = shutil.copytree(STORED / "version-1", tmp_path / "stored")
    check_predictions(sparkwide.load(folder / "model"), folder, 1e-6)
    shutil.rmtree(folder / "model")
    job = sparkwide.load_job(folder / "job.toml", {"workdir": str(folder)})
    check_predictions(train_here(job), folder, 1e-4)
    assert report_of(job)["resumed_from_step"] > 0


@each_version
@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_model(spark, runs, tmp_path):
    folder = moved(runs / "unfinished", tmp_path)
    job = sparkwide.load_job(folder / "job.toml")
    before = Encoded.open(Encoded.folder(job))
    assert encode(spark, job) == before
    check_predictions(train_here(job), folder, 1e-4)
    assert report_of(job)["resumed_from_step"] > 0

    def keys(split):
        return sorted(pq.read_table(folder / "work/encoded" / split)["carried"].combine_chunks().field(0).to_pylist())

    held_out = keys("valid"), keys("test")
    encode(spark, job, force=True)
    assert (keys("valid"), keys("test")) == held_out, "a split by key has moved"


@each_version
@pytest.mark.slow
def test_a_finished_day_is_skipped_and_the_next_one_continues_it(spark, runs, tmp_path, caplog):
    folder = moved(runs / "days", tmp_path)
    check_predictions(live := sparkwide.load(folder / "live"), folder)
    second, third = (sparkwide.load_job(folder / "job.toml", variables={"date": f"2024-05-0{n}"}) for n in (2, 3))
    with caplog.at_level(logging.INFO, "sparkwide"):
        assert sparkwide.run(second, spark=spark).model.model_id == live.model_id
    assert {f"{stage}: up to date" for stage in ("encode", "train", "evaluate", "score")} <= set(caplog.messages)

    result = sparkwide.run(third, spark=spark, promote=True)
    before, after = (Encoded.open(Encoded.folder(job)).manifest for job in (second, third))
    assert report_of(third)["init_from"] == live.model_id
    assert after.carried_over == before.rows.valid + before.rows.test
    assert (result.verdict.promoted, result.verdict.live) == (True, live.model_id)
    assert result.verdict.metrics["live"]["rows"] == after.rows.test
    assert sparkwide.rollback(folder / "live") == live.model_id
