import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import sparkwide
from sparkwide import Job, cli
from sparkwide.config import Promote
from sparkwide.dataset.profile import Histogram
from sparkwide.dataset.stage import encode
from sparkwide.evaluation.report import write_report
from sparkwide.evaluation.stage import evaluate
from sparkwide.inference.scoring.stage import score
from sparkwide.models.bundle import Bundle
from sparkwide.registry import gate
from sparkwide.registry import live as registry
from sparkwide.registry.stage import promote
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.tasks.regression import Regression
from tests.running import changed, train_here


@pytest.fixture
def command(monkeypatch, capsys):
    """The exit status, and what was said."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["sparkwide", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, "".join(capsys.readouterr())

    return call


def test_the_gate_keeps_the_better_and_the_newer_model(spark, trained, tmp_path, command):
    live = tmp_path / "live"
    shutil.copytree(trained.job.workdir, tmp_path / "1")
    first = changed(trained.job, workdir=str(tmp_path / "1"), as_of="2024-01-01", promote={"to": str(live)})
    (first_file := tmp_path / "first.toml").write_text(tomli_w.dumps(first.settings()))
    assert command("promote", first_file)[0] == 0
    first_id = sparkwide.load(live).model_id

    # Another seed splits the rows another way, so only a part of its test split is new to the live model too.
    blind = changed(
        first,
        workdir=str(tmp_path / "2"),
        as_of="2024-01-02",
        features=[{"columns": "item", "buckets": 99}],
        seed=1,
        split={"test": 0.5},
    )
    test_rows = encode(spark, blind).rows("test")
    train_here(blind)
    verdict = promote(spark, blind)
    assert {finding.check for finding in verdict.findings if not finding.passed} == {"loss", "auc"}
    assert (
        verdict.metrics["live"]["rows"] == verdict.metrics["candidate"]["rows"] == pytest.approx(test_rows / 5, rel=0.2)
    )
    assert json.loads((tmp_path / "2/verdict.json").read_text())["promoted"] is False
    manifest = score(spark, changed(blind, score={"path": str(tmp_path / "scores"), "model": str(live)}))
    assert (manifest.model_id, manifest.rows) == (first_id, test_rows)

    evaluate(spark, blind)
    write_report(spark, blind)
    assert "promote.max_auc_drop" in (tmp_path / "2/report.html").read_text()

    assert promote(spark, blind, force=True).promoted
    status, said = command("promote", first_file)
    assert (status, "backfill never displaces" in said) == (3, True)
    assert "backfill never displaces" in (tmp_path / "1/report.html").read_text()
    assert Bundle.find(Location.of(live), before="2024-01-02").model_id == first_id
    assert command("rollback", live)[0] == 0
    assert sparkwide.load(live).model_id == first_id
    assert "rolled back" in promote(spark, blind).reasons[0]
    for mistake, message in ((live, "no earlier model"), (first_file, "is no live pointer")):
        status, said = command("rollback", mistake)
        assert (status, message in said) == (2, True)


def test_a_day_unlike_the_live_models_is_refused(trained):
    live = Bundle.open(Location.of(trained.job.workdir) / "model")
    data = live.manifest.data

    def failed(**changes):
        candidate = Bundle(live.root, live.manifest.model_copy(update={"data": data.model_copy(update=changes)}))
        return [finding.check for finding in gate.data_findings(Promote(to="x"), candidate, live) if not finding.passed]

    assert failed() == []
    assert failed(rows=data.rows.model_copy(update={"read": 600})) == ["row count"]
    assert failed(label_mean=0.05) == ["label rate"]
    assert failed(profile=data.profile | {"price": Histogram(counts=[1] * 32 + [68, 0], rows=100)}) == ["missing rates"]


def test_a_model_for_another_task_is_refused(trained):
    live = Bundle.open(Location.of(trained.job.workdir) / "model")
    encoder = live.encoder.changed(targets=(Regression(),))
    candidate = Bundle(live.root, live.manifest.model_copy(update={"encoder": encoder}))
    entry = Promotion(model_id="new", as_of=None, workdir="work")
    findings = gate.succession_findings(Pointer(promotions=(entry,)), entry, candidate, live)
    assert [(finding.check, finding.passed) for finding in findings] == [("task", False)]


@pytest.mark.parametrize("loss", [0.5, None], ids=["none scored by the live model", "no weight"])
def test_a_model_that_cannot_be_compared_is_refused(loss):
    metrics = {"candidate": {"rows": 9, "logloss": loss, "baseline_logloss": loss}}
    findings = gate.model_findings(Promote(to="x"), metrics, has_live=loss is not None)
    assert [(finding.check, finding.passed) for finding in findings] == [("rows", False)]


def test_an_uncalibrated_model_is_refused():
    def passes(mean_prediction):
        figures = {
            "rows": 10**6,
            "logloss": 1,
            "baseline_logloss": 1,
            "mean_label": 0.1,
            "mean_prediction": mean_prediction,
        }
        return all(finding.passed for finding in gate.model_findings(Promote(to="x"), {"candidate": figures}, False))

    assert (passes(0.105), passes(0.13)) == (True, False)


def test_pruning_spares_the_live_and_rollback_models(trained, tmp_path):
    root, model = Location.of(tmp_path / "live"), Bundle.open(Location.of(trained.job.workdir) / "model")
    entries = [Promotion(model_id=f"m{day}", as_of=str(day), workdir=str(tmp_path / str(day))) for day in range(4)]
    for entry in entries:
        for folder in (Pointer.bundle_folder(root, entry.model_id), Location.of(entry.workdir) / "model"):
            model.manifest.model_copy(update={"model_id": entry.model_id}).write(folder)
    Pointer(promotions=tuple(entries)).write(root)
    registry.prune(root, keep=1, spared=Location.of(tmp_path / "0"))
    assert [folder.name for folder in (root / "bundles").children()] == ["m2", "m3"]
    assert [Path(entry.workdir, "model").exists() for entry in entries] == [True, False, True, True]
    assert registry.roll_back(root).live.model_id == "m2"


def test_negatives_sampled_by_the_source_and_by_the_job_are_corrected_in_the_bundle(spark, tmp_path):
    rows = spark.range(200_000).selectExpr("id", "id % 10 AS x", "pmod(xxhash64(id), 1000) < 10 + 10 * (id % 10) AS y")
    rows = rows.where("y OR pmod(hash(id), 2) = 0")
    job = Job.of(
        workdir=str(tmp_path),
        label={"column": "y"},
        sample={"negatives": 0.2, "source_negatives": 0.5},
        features=[{"columns": "x", "encoding": "ids"}],
        model={"type": "wide"},
    )
    assert encode(spark, job, rows).rows("train") < 30_000
    predictions = train_here(job).predict([{"x": x} for x in range(10)])
    assert predictions.mean() == pytest.approx(0.055, rel=0.05)
    np.testing.assert_allclose(predictions, 0.01 + 0.01 * np.arange(10), rtol=0.2)
