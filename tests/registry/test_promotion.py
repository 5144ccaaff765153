import json
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomlkit

import sparkwide
from sparkwide import Job
from sparkwide.config import Promote
from sparkwide.dataset.days.vitals import LabelRate
from sparkwide.dataset.stage import encode
from sparkwide.evaluation.report.stage import write_report
from sparkwide.evaluation.stage import evaluate
from sparkwide.inference.scoring.choosing import scoring_model
from sparkwide.inference.scoring.stage import score
from sparkwide.models.bundle import Bundle
from sparkwide.registry import gate, retention
from sparkwide.registry import live as registry
from sparkwide.registry.comparison import compare
from sparkwide.registry.stage import promote
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.tasks.binary import Binary
from sparkwide.tasks.multiclass import Multiclass
from sparkwide.tasks.regression import Regression
from tests.running import changed, train_here


@pytest.mark.slow
def test_the_gate_keeps_the_better_and_the_newer_model(spark, trained, tmp_path, command):
    live = tmp_path / "live"
    shutil.copytree(trained.job.workdir, tmp_path / "1")
    first = changed(trained.job, workdir=str(tmp_path / "1"), as_of="2024-01-01", promote={"to": str(live)})
    (first_file := tmp_path / "first.toml").write_text(tomlkit.dumps(first.settings()))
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
    assert verdict.paired["intervals"]["auc_difference"][1] < 0 < verdict.paired["intervals"]["relative_loss"][0] - 1
    assert json.loads((tmp_path / "2/verdict.json").read_text())["promoted"] is False
    scoring = changed(blind, score={"path": str(tmp_path / "scores")})
    manifest = score(spark, scoring)
    assert (manifest.model_id, manifest.rows) == (first_id, test_rows)

    evaluate(spark, blind)
    write_report(spark, blind)
    assert "promote.max_auc_drop" in (tmp_path / "2/report.html").read_text()

    assert promote(spark, blind, force=True).promoted
    assert scoring_model(scoring).model_id == verdict.candidate
    status, said = command("promote", first_file)
    assert (status, "backfill never displaces" in said) == (3, True)
    assert "backfill never displaces" in (tmp_path / "1/report.html").read_text()
    assert Bundle.find(Location.of(live), before="2024-01-02").model_id == first_id
    assert command("rollback", live)[0] == 0
    assert sparkwide.load(live).model_id == first_id
    # The verdict knows the pointer, so a job that no longer names it changes nothing.
    assert scoring_model(scoring.model_copy(update={"promote": None})).model_id == first_id
    assert "rolled back" in promote(spark, blind).reasons[0]
    for mistake, message in ((live, "no earlier model"), (first_file, "is no live pointer")):
        status, said = command("rollback", mistake)
        assert (status, message in said) == (2, True)


@pytest.mark.slow
def test_a_first_model_that_fails_a_check_neither_goes_live_nor_scores(spark, trained, tmp_path, command):
    shutil.copytree(trained.job.workdir, tmp_path / "work")
    live, out = tmp_path / "live", tmp_path / "out"
    job = changed(
        trained.job,
        workdir=str(tmp_path / "work"),
        promote={"to": str(live)},
        score={"path": str(out)},
        model={"type": "wide", "initializer": "normal", "init_scale": 1.0},
        optimizer={"wide": {"type": "sgd", "learning_rate": 1e-9}},
        train={"steps": 1},
    )
    train_here(job)
    (file := tmp_path / "job.toml").write_text(tomlkit.dumps(job.settings()))
    status, said = command("run", file, "--promote")
    assert (status, "the baseline's" in said, "Nothing is scored" in said) == (3, True, True)
    for settings in ((), ("--set", f"score.model={live}")):
        status, said = command("score", file, *settings)
        assert (status, "The gate refused model" in said) == (2, True)
    assert (out.exists(), (live / Pointer.FILE).exists()) == (False, False)
    assert sparkwide.promote(job, spark, True).candidate == sparkwide.load(live).model_id


@pytest.mark.slow
def test_a_first_model_may_lose_to_the_constant_only_by_chance(judged):
    def baseline(rows, prediction):
        label = np.resize([1.0] + [0.0] * 9, rows)
        return [checks["baseline"] for checks in judged(label=label, candidate=prediction(label))]

    assert baseline(300, lambda label: 0.09 + label / 10) == [(True, True)] * 2
    assert baseline(300, lambda _: 0.11) == [(True, False)] * 2
    assert baseline(300, lambda _: 0.14) == [(False, False), (True, False)]
    assert baseline(30_000, lambda _: 0.11) == [(False, True)] * 2


def test_a_rollback_that_mlflow_missed_fails_and_its_retry_goes_no_further(tmp_path, command, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    root = Location.of(tmp_path / "live")
    with socket.socket() as down:  # it holds the port, and does not listen
        down.bind(("127.0.0.1", 0))
        mlflow = {"tracking_uri": f"http://127.0.0.1:{down.getsockname()[1]}"}
        entries = [Promotion(model_id=name, as_of=None, workdir=str(tmp_path), mlflow=mlflow) for name in "abcd"]
        Pointer(promotions=tuple(entries)).write(root)
        for _ in range(2):
            status, said = command("rollback", root)
            assert (status, "sparkwide@live has not followed" in said) == (1, True)
            assert Pointer.find(root).live.model_id == "c"
            retention.prune(root, keep=1, spared=Location.of(tmp_path))


def test_a_day_unlike_the_live_models_is_refused(trained):
    live = Bundle.open(Location.of(trained.job.workdir) / "model")
    data = live.manifest.data
    (day,) = data.days

    def failed(**changes):
        own = data.changed(days=[day.changed(vitals=day.vitals.changed(**changes))])
        candidate = Bundle(live.root, live.manifest.model_copy(update={"data": own}))
        return [finding.check for finding in gate.data_findings(Promote(to="x"), candidate, live) if not finding.passed]

    assert failed() == []
    assert failed(rows=600) == ["row count"]
    assert failed(labels={"click": day.vitals.labels["click"].changed(mean=0.05)}) == ["label rate"]
    assert failed(missing_rates=day.vitals.missing_rates | {"price": 0.68}) == ["missing rates"]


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
    findings = gate.model_findings(Promote(to="x"), metrics, {}, has_live=loss is not None)
    assert [(finding.check, finding.passed) for finding in findings] == [("rows", False)]


@pytest.fixture
def judged(spark):
    """For each value of promote.when_unsure, each check's (passed, sure) for these predictions."""

    def findings(target=None, **columns):
        rows = spark.createDataFrame(pd.DataFrame({"weight": 1.0} | columns))
        found = compare(rows, target or Binary(), 0.1)
        return [
            {
                finding.check: (finding.passed, finding.sure)
                for finding in gate.model_findings(
                    Promote(to="x", when_unsure=choice), *found, has_live="live" in columns
                )
            }
            for choice in ("keep", "promote")
        ]

    return findings


@pytest.mark.parametrize("positives", [0, 7])
def test_the_gate_does_not_judge_by_a_few_positives(judged, positives):
    label = (np.arange(600) < positives) * 1.0
    keep, promote = judged(label=label, candidate=0.002 + label / 2, live=0.01)
    assert keep == {"too few": (False, False), "calibration": (True, True)}
    assert promote == {"too few": (True, False), "calibration": (True, True)}


def test_without_rows_to_compare_a_model_is_refused(spark):
    rows = spark.createDataFrame([], "label double, weight double, candidate float, live float")
    findings = gate.model_findings(Promote(to="x"), *compare(rows, Binary(), 0.1), has_live=True)
    assert [(finding.check, finding.passed) for finding in findings] == [("rows", False)]


@pytest.mark.slow
def test_a_difference_near_the_limit_is_unsure_until_there_are_more_rows(judged):
    random = np.random.default_rng(0)
    truth = random.normal(size=200)
    label = (random.random(200) < 1 / (1 + np.exp(-2 * truth))) * 1.0
    candidate, live = (1 / (1 + np.exp(-2 * truth - noise * random.normal(size=200))) for noise in (0.7, 0.4))
    keep, promote = judged(label=label, candidate=candidate, live=live)
    assert (keep["loss"], keep["auc"]) == ((False, False),) * 2
    assert (promote["loss"], promote["auc"]) == ((True, False),) * 2
    for checks in judged(label=np.tile(label, 50), candidate=np.tile(candidate, 50), live=np.tile(live, 50)):
        assert (checks["loss"], checks["auc"]) == ((False, True),) * 2


def test_other_tasks_are_compared_by_their_own_loss(judged):
    label = np.resize([0.0, 1.0, 2.0], 90)
    keep, _ = judged(Regression(), label=label, candidate=label + np.resize([1, -1], 90), live=label + 0.5)
    assert keep == {"loss": (False, True), "calibration": (True, True)}
    right, flat = (0.1 + 0.7 * np.eye(3))[label.astype(int)].tolist(), [[1 / 3] * 3] * 90
    keep, _ = judged(Multiclass(classes=tuple("abc"), prior=(-1.1,) * 3), label=label, candidate=right, live=flat)
    assert keep == {"loss": (True, True)}


@pytest.mark.slow
def test_an_uncalibrated_model_is_refused(judged):
    label = np.resize([1.0] + [0.0] * 9, 20_000)
    passed = [judged(label=label, candidate=mean)[0]["calibration"][0] for mean in (0.105, 0.13)]
    assert passed == [True, False]
    # 300 rows carry nearly all the weight, so the same error may be chance.
    heavy = np.where(np.arange(20_000) < 300, 1e6, 1.0)
    assert judged(label=label, candidate=0.13, weight=heavy)[0]["calibration"][0]


def test_a_few_positives_more_or_less_are_no_change_in_the_label_rate(trained):
    model = Bundle.open(Location.of(trained.job.workdir) / "model")

    def with_positives(count):
        (day,), rows = model.manifest.data.days, model.manifest.data.rows.train
        rate = LabelRate(mean=count / rows, error=(count * (1 - count / rows)) ** 0.5 / rows, scale=count / rows)
        data = model.manifest.data.changed(days=[day.changed(vitals=day.vitals.changed(labels={"click": rate}))])
        return Bundle(model.root, model.manifest.model_copy(update={"data": data}))

    def passes(*counts):
        return all(finding.passed for finding in gate.data_findings(Promote(to="x"), *map(with_positives, counts)))

    assert (passes(7, 3), passes(700, 300)) == (True, False)


def test_pruning_spares_the_live_and_rollback_models(trained, tmp_path):
    root, model = Location.of(tmp_path / "live"), Bundle.open(Location.of(trained.job.workdir) / "model")
    entries = [Promotion(model_id=f"m{day}", as_of=str(day), workdir=str(tmp_path / str(day))) for day in range(4)]
    for entry in entries:
        for folder in (Pointer.bundle_folder(root, entry.model_id), Location.of(entry.workdir) / "model"):
            model.manifest.model_copy(update={"model_id": entry.model_id}).write(folder)
    Pointer(promotions=tuple(entries)).write(root)
    retention.prune(root, keep=1, spared=Location.of(tmp_path / "0"))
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
