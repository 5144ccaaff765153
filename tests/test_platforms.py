"""What differs on managed platforms, as far as it shows without one. tests/runtimes has their packages."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkwide import Job, JobError, platforms
from sparkwide.config import Train
from sparkwide.models.bundle import Bundle
from sparkwide.storage.location import Location
from sparkwide.tracking.runs import check_settings
from sparkwide.training.cluster import preflight
from sparkwide.training.cluster.mailbox import Mailbox
from tests.paths import ROOT


@pytest.mark.parametrize(
    ("variable", "spark_version", "advice"),
    [
        ("DATABRICKS_RUNTIME_VERSION", "4.0.0", "the line `a.b 2` in the cluster's Spark config"),
        ("OTHER", "3.5.6-amzn-2", "`--conf a.b=2` among the step's arguments"),
        ("DATAPROC_VERSION", "3.5.3", "`--properties=a.b=2` for gcloud"),
        ("OTHER", "4.3.0", "`--conf a.b=2` for spark-submit"),
    ],
)
def test_advice_is_in_the_platforms_own_terms(variable, spark_version, advice, monkeypatch):
    monkeypatch.setenv(variable, "1")
    assert (platform := platforms.recognise(spark_version)).how_to_set("a.b", 2) == advice
    assert list(ROOT.glob(f"docs/**/{platform.page}.md"))


def test_spark_gets_a_mounted_path_as_databricks_spells_it(monkeypatch):
    monkeypatch.setattr("sparkwide.storage.location._MOUNTS", ("/Volumes/", "/dbfs/"))
    places = [Location.of(x) for x in ("/Volumes/a/b/c", "dbfs:/Volumes/a/b/c", "/dbfs/a", "/tmp/a")]
    assert [place.for_spark for place in places] == ["/Volumes/a/b/c", "/Volumes/a/b/c", "dbfs:/a", "file:///tmp/a"]
    assert [place.renames_folders for place in places] == [False, False, False, True]


@pytest.mark.parametrize(
    ("names", "message"),
    [({}, "a path in the workspace"), ({"experiment": "/Shared/a", "registered_model": "ads.a"}, "three parts")],
)
def test_names_that_unity_catalog_would_refuse_are_refused_at_once(names, message):
    job = Job.of(workdir="w", label={"column": "y"}, mlflow={"tracking_uri": "databricks", **names})
    with pytest.raises(JobError, match=message):
        check_settings(job)


def test_plain_tasks_meet_in_the_mailbox_and_one_that_comes_too_late_does_not_start(tmp_path):
    met, missed = (Mailbox(Location.of(tmp_path / name)) for name in ("met", "missed"))
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda x: met.all_gather(x, 3, 60, "abc"[x]), range(3))) == [["a", "b", "c"]] * 3
    with pytest.raises(JobError, match="started only 1 of them"):
        missed.all_gather(0, 2, 0, "a")
    assert missed.all_gather(1, 2, 60, "b") == []


@pytest.mark.parametrize(("gigabytes", "gpus", "trials"), [(64, [], 2), (2, [], 1), (64, [16 << 30], 1)])
def test_trials_run_side_by_side_only_as_far_as_memory_and_gpus_allow(
    spark, trained, monkeypatch, gigabytes, gpus, trials
):
    monkeypatch.setattr(preflight.Machine, "this", lambda: preflight.Machine(gigabytes << 30, gpus))
    layout = Bundle.open(Location.of(trained.job.workdir) / "model").manifest.layout
    assert min(preflight.trainings_at_once(spark, Train(), layout), 2) == trials


@pytest.mark.parametrize("words", ["--help", "export {model} --to onnx --output out"])
def test_a_command_that_needs_neither_spark_nor_tensorflow_imports_neither(words, trained, tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "sparkwide",
        *words.format(model=trained.folder / "work/model").split(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stderr
    imported = {line.split()[-1] for line in shown.splitlines() if line.startswith("import time:")}
    assert imported & {"typer", "pyspark", "tensorflow", "petastorm"} == {"typer"}
