"""What a finished command shows."""

from typing import Any

from pyspark.sql import SparkSession
from rich.table import Table

from sparkwide.artifacts.location import Location
from sparkwide.artifacts.workdir import Workdir
from sparkwide.cli.terminal import console
from sparkwide.config import Job
from sparkwide.spark import sql

_SHOWN = ("rows", "auc", "pr_auc", "group_auc", "logloss", "accuracy", "rmse", "mae", "calibration")
_SHOWN_ROWS = 5


def show_metrics(metrics: dict[str, dict[str, Any]]) -> None:
    if not metrics:
        return
    last = metrics[list(metrics)[-1]]
    constant = {
        "auc": 0.5,
        "pr_auc": last.get("mean_label"),
        "logloss": last.get("baseline_logloss"),
        "rmse": last.get("baseline_rmse"),
    }
    table = _table("", *metrics, f"constant on {list(metrics)[-1]}")
    for name in (name for name in _SHOWN if name in last):
        table.add_row(name, *(_cell(figures.get(name)) for figures in (*metrics.values(), constant)))
    console.print(table)


def show_predictions(spark: SparkSession, job: Job) -> None:
    """Read back from where they were written."""
    if not job.score:
        return
    table, path = job.score.table, Location.of(job.score.path or "")
    rows = spark.table(sql.table_name(table)) if table else spark.read.parquet(path.for_spark_reader)
    for column, value in job.score.partition.items():
        rows = rows.where(f"CAST({sql.name(column)} AS STRING) = {sql.literal(value)}")
    shown = _table(*rows.columns)
    for row in rows.head(_SHOWN_ROWS):
        shown.add_row(*(f"{value:.4f}" if isinstance(value, float) else str(value) for value in row))
    console.print(shown)


def show_places(job: Job) -> None:
    workdir = Workdir.of(job.workdir)
    places = {
        "encoded": workdir.encoded,
        "model": workdir.model,
        "metrics": workdir.metrics_json,
        "report": workdir.report,
    }
    lines = {name: str(place) for name, place in places.items() if place.exists()} | {"logs": str(workdir.logs)}
    if job.score:
        lines["predictions"] = f"table {job.score.table}" if job.score.table else str(Location.of(job.score.path or ""))
    console.print("\n" + "\n".join(f"{name:<13}{place}" for name, place in lines.items()))


def _table(*headings: str) -> Table:
    console.print()
    table = Table(*headings, box=None)
    for column in table.columns[1:]:
        column.justify = "right"
    return table


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
