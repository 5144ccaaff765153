"""Real platforms, each held against the same job in local mode. `make test-platforms` fetches and starts them."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import tomlkit

from sparkwide.storage.location import Location
from tests import generated
from tests.integration.conftest import ROOT, background, bucket, s3_server, succeed  # noqa: F401 (fixtures)

JARS = ROOT / ".tools/platforms"
COMMAND = (sys.executable, "-m", "sparkwide")
ROWS = generated.clicks(3001).select(["id", "click", "site", "item", "price"])
JOB = {
    "input": {"keys": ["id"]},
    "label": {"column": "click"},
    "split": {"key": "id"},
    "features": [{"columns": ["site", "item"], "buckets": 500}, {"columns": ["price"], "encoding": "numeric"}],
    "model": {"embedding_dim": 4, "hidden": [8], "activation": "tanh"},
    "train": {"epochs": 12, "batch_size": 256, "patience": 0, "keep": "last"},
}
SMALL = {"spark.sql.shuffle.partitions": "2", "spark.ui.enabled": "false"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.platforms)


@pytest.fixture(scope="session", autouse=True)
def sealed():
    """Hadoop's daemons listen on more ports than can be named, so the network itself must lead nowhere."""
    assert list(psutil.net_if_addrs()) == ["lo"], "run these with `make test-platforms`, in a network of their own"


def job_with(**sections):
    """`JOB`, with keys added to its sections."""
    return JOB | {name: JOB.get(name, {}) | keys if isinstance(keys, dict) else keys for name, keys in sections.items()}


def written(file, **sections):
    file.write_text(tomlkit.dumps(job_with(**sections)))
    return file


def options(settings):
    return [f"--conf={key}={value}" for key, value in (SMALL | settings).items()]


def put(table, place):
    with Location.of(str(place)).create() as file:
        pq.write_table(table, file)
    return str(place)


def predictions_in(folder):
    folder = Location.of(str(folder))
    return pq.read_table(folder.path, filesystem=folder.filesystem).to_pandas()


def agree(found, expected):
    found, expected = (frame.set_index("id")["prediction"].sort_index() for frame in (found, expected))
    assert list(found.index) == list(expected.index)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def trainers_under(process):
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [child] * ("sparkwide.training" in child.cmdline())
    return found


def has_saved(workdir):
    return any(file.location.name == "manifest.json" for file in (Location.of(str(workdir)) / "checkpoints").files())


@pytest.fixture(scope="session")
def in_local_mode():
    """`make test-platforms` empties this folder, and its runs of pytest then share it."""
    folder = ROOT / "work/platforms"
    path = str(folder / "clicks.parquet")
    if not (folder / "work/report.html").exists():
        put(ROWS, path)
        succeed(*COMMAND, "run", written(folder / "job.toml", workdir=f"{folder}/work", input={"path": path}, score={}))
    metrics = json.loads((folder / "work/metrics.json").read_text())
    assert metrics["test"]["auc"] > 0.7
    return SimpleNamespace(path=path, workdir=folder / "work", predictions=predictions_in(folder / "work/predictions"))
