import os
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from sparkwide.cli.summary import show_metrics
from sparkwide.evaluation.curves import Curves
from sparkwide.evaluation.report.charts import Axis, LogAxis
from sparkwide.evaluation.report.confusion import confusion_of
from sparkwide.evaluation.report.insights import Insights
from sparkwide.evaluation.report.page import render
from sparkwide.evaluation.report.run import Run
from sparkwide.evaluation.report.stage import write_report
from sparkwide.evaluation.report.wording import change, number
from sparkwide.evaluation.stage import Evaluation, evaluate
from sparkwide.evaluation.verdict import Finding, Verdict
from sparkwide.storage.workdir import Workdir
from sparkwide.tasks.multiclass import Multiclass
from sparkwide.tasks.regression import Regression
from tests.paths import STORED

MARKUP = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(" ".join(data.split()))

    def says(self, words):
        return any(words in text for text in self.texts)


def page_with(report, metrics, target=None, curves=None):
    run = report.run
    encoder = run.bundle.encoder.changed(targets=(target or run.bundle.encoder.target,))
    bundle = replace(run.bundle, manifest=run.bundle.manifest.model_copy(update={"encoder": encoder}))
    evaluation = run.evaluation.model_copy(update={"metrics": {"test": metrics}, "curves": curves or {}})
    return Page(render(replace(run, bundle=bundle, evaluation=evaluation), report.insights))


@pytest.fixture
def copied(report, trained, tmp_path):
    """A job whose workdir may be changed. Its insights are cached, so it needs no Spark."""
    shutil.copytree(trained.job.workdir, tmp_path / "work", ignore=shutil.ignore_patterns("report.html"))
    return trained.job.model_copy(update={"workdir": str(tmp_path / "work")})


def of_another_model(file):
    file.write_json(file.read_json() | {"model_id": "another"})


def test_the_page_gives_the_run_s_figures(report, trained):
    page, metrics = Page(report.html), trained.result.metrics["test"]
    gain = 1 - metrics["logloss"] / metrics["baseline_logloss"]
    assert page.says(f"On {metrics['rows']} test rows, log loss is {gain:.1%} below the constant baseline’s.")
    assert {f"{metrics['auc']:.4f}", "6,007", "Drift", "Confusion matrix"} <= set(page.texts)
    assert page.tags.count("svg") == 5
    assert "Beats the baseline" in page.texts
    assert page.says("95% interval {:.4f} to {:.4f}".format(*metrics["intervals"]["auc"]))
    news = metrics["slices"]["site"]["news"]
    assert "{:.4f} to {:.4f}".format(*news["intervals"]["auc"]) in page.texts
    assert f"only {news['mean_label'] * news['rows']:.0f} positives: too few to judge" in page.texts


def test_a_gain_that_may_be_chance_is_not_claimed(report):
    intervals = report.run.metrics["intervals"] | {"relative_loss": [0.8, 1.02]}
    page = page_with(report, report.run.metrics | {"intervals": intervals})
    assert page.says("which may be chance")
    assert not page.says("Beats the baseline")


def test_too_few_positives_are_named_everywhere(report, copied, caplog, capsys):
    folder = Workdir.of(copied.workdir).evaluation
    evaluation = report.run.evaluation
    few = {"too_few": True, "support": {"positives": 3, "negatives": 600}}
    none = {"too_few": True, "support": {"positives": 0, "negatives": 600}, "auc": None}
    metrics = {"valid": evaluation.metrics["valid"] | none, "test": evaluation.metrics["test"] | few}
    evaluation.model_copy(update={"metrics": metrics}).write(folder)
    job = copied.model_copy(update={"train": copied.train.model_copy(update={"monitor": "auc"})})
    run = replace(Run.find(copied), job=job)
    page = Page(render(run, report.insights))
    assert "Too few to judge" in page.texts
    assert page.says('train.monitor = "auc" cannot be met')
    assert not page.says("Beats the baseline")
    show_metrics(evaluate(None, copied).metrics)
    for said in (" ".join(page.texts), caplog.text, capsys.readouterr().out):
        assert "valid split has no positives: too few to judge the model, which takes 20. Its AUC is not" in said
        assert "test split has only 3 positives" in said


def test_the_release_s_evaluation_and_verdict_are_shown(report, capsys):
    stored = Workdir.of(str(STORED / "runs-1/days/work/2024-05-02"))
    run = replace(report.run, evaluation=Evaluation.find(stored.evaluation), verdict=Verdict.find(stored.root))
    page = Page(render(run, Insights.find(stored.evaluation)))
    assert {"Promoted", "0.7718", "0.7264", "sparkwide evaluate --force"} <= set(page.texts)
    assert page.tags.count("svg") == 5
    show_metrics(run.evaluation.metrics)
    assert "0.7718" in capsys.readouterr().out


def test_a_category_that_looks_like_html_is_text(report):
    page = Page(report.html)
    assert {MARKUP, f"site={MARKUP}"} <= set(page.texts)
    assert "script" not in page.tags


def test_a_refusal_and_drift_stand_out(report):
    run = report.run
    verdict = Verdict(
        promoted=False,
        candidate=run.bundle.model_id,
        live="0123abcd",
        as_of=None,
        reasons=["it lost"],
        findings=[Finding(check="loss", passed=False, detail="it lost")],
        metrics={"candidate": {"rows": 9, "logloss": 0.55}, "live": {"rows": 9, "logloss": 0.5}},
    )
    scoring = run.scoring.model_copy(update={"drift": {"site": 0.3, "item": 0.2}})
    page = Page(render(replace(run, verdict=verdict, scoring=scoring), report.insights))
    assert {"Refused", "Failed", "It lost", "0123abcd"} <= set(page.texts)
    assert page.says("10.0% above the live model’s")
    assert page.texts.count("drifted") == 1


def test_other_tasks_have_their_own_figures(report):
    figures = {"rows": 9, "rmse": 150.0, "baseline_rmse": 200.0, "mae": 120.0}
    page = page_with(report, figures | {"slices": {"site": {"news": figures}}}, Regression())
    assert page.says("RMSE is 25.0% below")
    assert not page.says("Confusion matrix")

    figures = {"rows": 9, "logloss": 1.2, "baseline_logloss": 1.1, "accuracy": 0.3}
    figures |= {"classes": ["cat", "dog", MARKUP], "confusion_matrix": [[1, 2, 0], [0, 0, 0], [3, 1, 2]]}
    page = page_with(report, figures, Multiclass(classes=figures["classes"]))
    assert page.says("no better than the constant baseline")
    assert {"dog", MARKUP, "66.7%"} <= set(page.texts)


def test_undefined_metrics_are_dashes(report):
    figures = dict.fromkeys(["logloss", "baseline_logloss", "auc", "mean_label", "calibration"]) | {"rows": 3}
    curves = {"test": Curves(roc=[], precision_recall=[], calibration=[])}
    page = page_with(report, figures | {"slices": {"site": {"news": figures}}}, curves=curves)
    assert page.says("cannot be judged")
    assert "baseline –" in page.texts
    assert not page.says("None")


def test_a_rare_label_s_figures_keep_their_digits():
    assert [number(value) for value in (0.000936, 0.00102, 0.4523)] == ["0.000936", "0.00102", "0.4523"]
    assert [change(2.3e-5, of=loss) for loss in (0.000936, 0.4523)] == ["+0.0000230", "0.0000"]


def test_small_classes_are_taken_together():
    matrix = [[float(true + 1) * (true == predicted) for predicted in range(12)] for true in range(12)]
    confusion = confusion_of({"classes": list("abcdefghijkl"), "confusion_matrix": matrix})
    assert confusion.classes == [*"lkjihgfed", "(3 others)"]
    assert (confusion.cells[0][0], confusion.cells[-1][-1]) == ((12, 1), (6, 1))


@pytest.mark.parametrize("values", [[0.5], [0, 0], [0.51234, 0.51239], [-3, 7e6], [0.1, 0.3], [0, 2e-4]])
def test_an_axis_covers_its_values_with_distinct_labels(values):
    axis = Axis.covering("", values)
    assert all(-1e-6 <= axis.share(value) <= 1 + 1e-6 for value in values)
    assert 2 <= len(set(map(axis.text, axis.ticks))) == len(axis.ticks) <= 7


@pytest.mark.parametrize("values", [[1e-4], [0, 3e-5, 0.02], [1e-12, 1], [2e-4, 7e-4]])
def test_a_logarithmic_axis_keeps_zero_apart(values):
    axis = LogAxis.around("", values)
    places = [axis.share(value) for value in values]
    assert all(0 <= place <= 1 + 1e-6 for place in places)
    assert places == sorted(set(places))
    assert 2 <= len(set(map(axis.text, axis.ticks))) == len(axis.ticks) <= 7
    assert (axis.text(axis.ticks[0]) == "0") == (0 in values)


def test_another_model_s_scores_are_left_out(copied):
    workdir = Workdir.of(copied.workdir)
    of_another_model(workdir.score_json)
    write_report(None, copied)
    assert "Drift" not in Page(workdir.report.read_bytes().decode()).texts


def test_there_is_no_report_without_an_evaluation_of_this_model(copied):
    workdir = Workdir.of(copied.workdir)
    of_another_model(workdir.evaluation / "manifest.json")
    write_report(None, copied)
    assert not workdir.report.exists()


def test_another_model_s_insights_are_measured_anew(spark, copied):
    cache = Workdir.of(copied.workdir).evaluation / "insights.json"
    before = cache.read_json()
    cache.write_json(before | {"model_id": "another", "features": []})
    write_report(spark, copied)
    assert cache.read_json() == before


def in_chromium(html, folder):
    """The document as the browser built it, and the messages in its console."""
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    folder.mkdir()
    (file := folder / "report.html").write_text(html, "utf-8")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", f"--user-data-dir={folder / 'profile'}"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    command = [browser, *flags, "--enable-logging=stderr", "--dump-dom", file.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    return Page(done.stdout), [line for line in done.stderr.splitlines() if ":CONSOLE" in line]


@pytest.mark.integration
def test_chromium_shows_the_page_without_errors_or_other_resources(report, tmp_path):
    page, console = in_chromium(report.html, tmp_path / "plain")
    assert console == []
    assert MARKUP in page.texts
    assert page.tags.count("svg") == 5

    # The page's own policy turns any other resource into an error, so a silent console means that there is none.
    _, console = in_chromium(report.html.replace("</main>", '<img src="logo.png"></main>'), tmp_path / "with_image")
    assert any("logo.png" in line and "Content Security Policy" in line for line in console)
