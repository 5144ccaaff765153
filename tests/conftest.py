import os
from pathlib import Path
from types import SimpleNamespace

import pytest

import sparkwide
from sparkwide.spark import session
from tests import generated

PUBLIC_DATA = Path(os.environ.get("SPARKWIDE_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    options = {"spark.sql.warehouse.dir": str(folder / "warehouse"), "spark.driver.memory": "3g"}
    spark = session.start(options, folder / "spark.log", slots=3)
    yield spark
    spark.stop()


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
