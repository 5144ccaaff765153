import pytest

from tests.airflow.support import AIRFLOW_BIN, Airflow


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    if not (AIRFLOW_BIN / "airflow").exists():
        pytest.skip("Airflow is absent; install tests/airflow/requirements.txt and sparkwide into .venv-airflow")
    folder = tmp_path_factory.mktemp("airflow")
    airflow = Airflow(folder, dags=folder)
    status, output = airflow.call("airflow", "db", "migrate")
    assert status == 0, output
    return airflow.database
