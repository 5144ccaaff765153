import faulthandler
import gc
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import sparkwide
from tests import generated

PUBLIC_DATA = Path(os.environ.get("SPARKWIDE_DATA", Path(__file__).parents[2] / "shared" / "data"))


pytest_plugins = ["sparkwide.testing"]


def pytest_configure():
    # These models are tiny, and optimizing their code takes longest.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    # An older MLflow would close the logging handlers when it is imported, and with them pytest's captured streams.
    os.environ.setdefault("MLFLOW_CONFIGURE_LOGGING", "false")


def pytest_collection_finish():
    gc.freeze()  # or searching the imported libraries for garbage takes a tenth of the time
    gc.set_threshold(20_000)  # Tracing a TensorFlow function makes many objects that live on.


def pytest_unconfigure():
    # No test's time limit covers Python's exit, so a thread that holds it up is shown, and fails the suite.
    faulthandler.dump_traceback_later(300, exit=True, file=sys.__stderr__)


@pytest.fixture(scope="session")
def spark(sparkwide_spark):
    return sparkwide_spark


@pytest.fixture
def with_xla(monkeypatch):
    """Has `train_here` compile its steps, as a long run would."""
    monkeypatch.setattr("sparkwide.training.loop.SHORT_STEPS", 0)


@pytest.fixture(scope="session")
def data():
    """Public data sets that may not be redistributed."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are absent; point SPARKWIDE_DATA at them")
    return PUBLIC_DATA


@pytest.fixture(scope="session")
def trained(spark, tmp_path_factory):
    """One whole run, for every test that only reads what it wrote."""
    folder = tmp_path_factory.mktemp("trained")
    rows = generated.clicks(6007)
    job = sparkwide.Job.of(
        **generated.settings(
            folder,
            generated.write(rows, folder / "clicks.parquet"),
            evaluate={"slices": ["site"], "group": "item"},
            score={"path": str(folder / "predictions")},
        )
    )
    return SimpleNamespace(job=job, rows=rows, folder=folder, result=sparkwide.run(job, spark=spark))
