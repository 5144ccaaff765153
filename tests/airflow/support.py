"""Drives an Airflow that lives in another environment."""

import json
import os
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
AIRFLOW_BIN = REPOSITORY / os.environ.get("AIRFLOW_VENV", ".venv-airflow") / "bin"


@dataclass(frozen=True)
class Run:
    state: str
    tasks: dict[str, str]
    tries: dict[str, int]
    log: str


@dataclass(frozen=True)
class Airflow:
    folder: Path
    """The working directory, which also holds Airflow's home."""
    dags: Path

    @property
    def database(self) -> Path:
        return self.folder / "airflow.db"

    def submit_through(self, *command: str | Path) -> None:
        """Makes this command the `spark-submit` that Airflow finds."""
        (script := self.folder / "bin" / "spark-submit").parent.mkdir()
        script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        script.chmod(0o755)

    def call(self, program: str, *arguments: str, log: str = "call.log") -> tuple[int, str]:
        """The exit status and the output, which goes through a file so that it outlasts a hang."""
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("AIRFLOW", "PYSPARK"))}
        environment = inherited | {
            "PATH": os.pathsep.join([str(self.folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "AIRFLOW_HOME": str(self.folder),
            "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "local[2]"}),
            "AIRFLOW__CORE__DAGS_FOLDER": str(self.dags),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY": "0",
            "AIRFLOW__METRICS__OTEL_ON": "false",
            "AIRFLOW__TRACES__OTEL_ON": "false",
        }
        if (fetched := Path(sys.prefix, "jdk", "lib", "jvm")).is_dir():  # where `make setup` puts one
            environment["JAVA_HOME"] = str(fetched)
        command = [AIRFLOW_BIN / program, *arguments]
        with (self.folder / log).open("w") as file:
            done = subprocess.run(command, cwd=self.folder, env=environment, stdout=file, stderr=file, timeout=1200)
        return done.returncode, (self.folder / log).read_text()

    def evaluate(self, script: str, *arguments: str):
        """What a script prints last, as JSON."""
        status, output = self.call("python", "-c", script, *arguments)
        assert status == 0, output
        return json.loads(output.splitlines()[-1])

    def run(self, dag_id: str, moment: str) -> Run:
        _, log = self.call("airflow", "dags", "test", dag_id, moment, log=f"{dag_id}-{moment}.log")
        with closing(sqlite3.connect(self.database)) as database:
            newest = "SELECT run_id, state FROM dag_run WHERE dag_id = ? ORDER BY run_after DESC"
            found = database.execute(newest, [dag_id]).fetchone()
            assert found, log
            of_run = "SELECT task_id, state, try_number FROM task_instance WHERE dag_id = ? AND run_id = ?"
            tasks = database.execute(of_run, [dag_id, found[0]]).fetchall()
        return Run(found[1], {task: state for task, state, _ in tasks}, {task: tries for task, _, tries in tasks}, log)
