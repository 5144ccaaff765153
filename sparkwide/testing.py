"""Provides pytest fixtures for testing your own jobs on local Spark.

To use them, put `pytest_plugins = ["sparkwide.testing"]` in your conftest.py.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest
from pyspark.sql import DataFrame, SparkSession

from sparkwide.job_file import load_job
from sparkwide.pipeline import Result, run
from sparkwide.spark import session

__all__ = ["run_job", "sparkwide_spark"]


@pytest.fixture(scope="session")
def sparkwide_spark(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SparkSession]:
    """Provides one quiet local `SparkSession` for all tests, with room for three workers and a temporary catalog."""
    folder = tmp_path_factory.mktemp("spark")
    spark = session.start(
        {"spark.sql.warehouse.dir": str(folder / "warehouse")}, folder / "spark.log", slots=3, small=True
    )
    yield spark
    spark.stop()


@pytest.fixture
def run_job(sparkwide_spark: SparkSession, tmp_path: Path) -> Callable[..., Result]:
    """Provides a function `run_job(path, data=None, *, settings=None, variables=None)` that returns a `Result`.

    It runs the job file at `path`, on the DataFrame `data` if one is given. `settings` and `variables` work as in
    `load_job`. Whatever the file says, the workdir, the encoded rows and the predictions go into the test's `tmp_path`,
    and nothing goes to MLflow.
    """

    def run_in_sandbox(
        path: str | os.PathLike[str],
        data: DataFrame | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Result:
        job = load_job(path, {"workdir": str(tmp_path / "work"), **(settings or {})}, variables)
        own_output = {"table": None, "model": None, "path": str(tmp_path / "predictions")}
        score = job.score and job.score.model_copy(update=own_output)
        job = job.model_copy(update={"encoded": None, "score": score, "mlflow": None})
        return run(job, data, spark=sparkwide_spark)

    return run_in_sandbox
