"""Implements `sparkwide precompile`, which makes local Spark start sooner.

It runs a small job, and stores the classes that Spark loaded in an archive that the JVM can map straight into memory.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from pyspark import SparkContext

from sparkwide import pipeline
from sparkwide.config import Job
from sparkwide.errors import JobError
from sparkwide.spark import session

_ROWS = 2000


def precompile() -> Path:
    archive = session.CLASS_ARCHIVE
    if session.submitted() or "SPARK_REMOTE" in os.environ:
        raise JobError(
            "precompile serves the Spark that sparkwide itself starts. Run it without spark-submit or SPARK_REMOTE."
        )
    # The draft is written next to the archive, so that one rename publishes it complete.
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        archive.unlink(missing_ok=True)
        draft, job = Path(scratch, archive.name), _small_job(Path(scratch))
        recording = {"spark.driver.defaultJavaOptions": f'"-XX:ArchiveClassesAtExit={draft}"'}
        with session.start(recording, Path(scratch, "spark.log"), small=True) as spark:
            pipeline.run(job, spark=spark)
        jvm = SparkContext._gateway.proc  # type: ignore[union-attr]
        jvm.communicate()  # The JVM exits when its stdin closes, and writes the archive as it does.
        if not draft.exists():
            raise JobError("This Java wrote no archive of classes. Jobs run without one, and start more slowly.")
        return draft.rename(archive)


def _small_job(folder: Path) -> Job:
    numbers = np.arange(_ROWS)
    rows = {"id": numbers, "a": numbers % 7, "b": numbers % 101, "label": numbers % 7 + numbers % 3 > 4}
    pyarrow.csv.write_csv(pa.table(rows), folder / "rows.csv")
    return Job.of(
        workdir=str(folder / "work"),
        input={"path": str(folder / "rows.csv"), "keys": ["id"]},
        derive={"c": "log1p(a + b)"},
        label={"column": "label"},
        features=[{"columns": ["a", "b"], "encoding": "onehot"}, {"columns": ["c"], "encoding": "numeric"}],
        model={"type": "wide"},
        train={"epochs": 1, "gpus": 0},
        evaluate={"slices": ["a"]},
        score={"path": str(folder / "predictions")},
    )
