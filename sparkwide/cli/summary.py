"""Prints the tables and summaries that commands show when they finish."""

import json
import shlex
from typing import Any

from pyspark.sql import SparkSession
from rich.table import Column, Table
from rich.text import Text

from sparkwide.advice.proposal import Proposal
from sparkwide.advice.retrieval import RetrievalProposal
from sparkwide.advice.sample import shown
from sparkwide.cli.rehearsal import Rehearsal
from sparkwide.cli.terminal import console
from sparkwide.config import Job
from sparkwide.dataset.encoded import Encoded
from sparkwide.encodings.resolve import blocks_of
from sparkwide.evaluation.judging import (
    among_sampled,
    beats_baseline,
    interval,
    is_below_baseline,
    loss_of,
    main_metrics,
    shortage,
    shortages,
)
from sparkwide.host import readable_bytes
from sparkwide.registry.status import Status
from sparkwide.spark import sql
from sparkwide.storage.location import Location
from sparkwide.storage.workdir import Workdir

_SHOWN_ROWS = 5
_SHOWN_DAYS = 30


def show_proposal(proposal: Proposal, job_file: str) -> None:
    split, left_out = proposal.split, proposal.left_out
    lines = [
        ("rows", f"{proposal.rows:,}, of which {proposal.sampled:,} were examined to write the job"),
        ("label", f"{shown(proposal.label.settings['column'])}, {proposal.label.reason}"),
        ("split", f"by time, on {shown(split['column'])}" if "column" in split else "at random, by a hash"),
        ("features", f"from {proposal.used_columns:,} column(s)"),
        *(("aggregate", f"by {', '.join(map(shown, keys['by']))}") for keys, _ in proposal.log.aggregates),
        *([("history", f"of {shown(proposal.log.history[0]['item'])}")] if proposal.log.history else []),
        *([("keys", proposal.keys_note)] if proposal.keys_note else []),
        *(("left out", f"{shown(name)}, {reason}") for name, reason in left_out.items()),
    ]
    for heading, line in lines:
        console.print(f"{heading:<10}{line}")
    for warning in proposal.warnings:
        console.print(f"warning: {warning}.", style="yellow")
    command = ["sparkwide", "run", job_file]
    if proposal.bad_rows > proposal.input.get("max_bad_rows", 0):
        command += ["--set", f"input.max_bad_rows={max(2 * proposal.bad_rows, 100)}"]  # The count is an estimate.
    console.print(f"\nWrote {job_file}. Next:\n  {shlex.join(command)}")


def show_retrieval_proposal(proposal: RetrievalProposal, job_file: str) -> None:
    lines = [
        ("events", f"{proposal.rows:,}"),
        ("items", f"described by {', '.join(map(shown, proposal.attributes)) or 'their ids alone'}"),
        *(("left out", f"{shown(name)}: {reason}") for name, reason in proposal.left_out.items()),
    ]
    for heading, line in lines:
        console.print(f"{heading:<10}{line}")
    console.print(f"\nWrote {job_file}. Next:\n  {shlex.join(['sparkwide', 'run', job_file])}")


def show_rehearsal(rehearsal: Rehearsal) -> None:
    table = Table(Column("feature", overflow="fold"), "encoding", Column("ids", justify="right"), "use", "", box=None)
    blocks = blocks_of(rehearsal.job, rehearsal.encoder)
    for feature in rehearsal.encoder.features:
        block = blocks[feature.name]
        notes = [f"up to {feature.width:,} items"] * feature.is_bag
        notes += [f"shares {feature.owner!r}"] * (feature.owner != feature.name)
        name = feature.name if feature.name.isprintable() else repr(feature.name)
        size = f"{feature.size:,}" if feature.size else ""
        table.add_row(name, block.encoding, size, block.use, ", ".join(notes))
    console.print(table)
    layout = rehearsal.layout
    console.print("\nrows      " + ", ".join(f"{count:,} {name}" for name, count in rehearsal.rows))
    console.print(
        f"memory    {readable_bytes(layout.training_bytes(rehearsal.job.train))} to train and "
        f"{readable_bytes(layout.weight_bytes)} to score, for the tables; TensorFlow and the layers come on top"
    )
    console.print("\nThe job fits its data.")


def show_metrics(metrics: dict[str, dict[str, Any]]) -> None:
    for label in next(iter(metrics.values())).get("labels", [""]) if metrics else ():
        _show_label(label, {split: own["labels"][label] if label else own for split, own in metrics.items()})


def _show_label(label: str, metrics: dict[str, dict[str, Any]]) -> None:
    split, last = list(metrics.items())[-1]
    constant = {"auc": 0.5, "pr_auc": last.get("mean_label")}
    constant |= {name: last[f"baseline_{name}"] for name in last if f"baseline_{name}" in last}
    headings = [heading for name in metrics for heading in (name, "95% interval" * ("intervals" in last))]
    figures_shown = main_metrics(name for name in last if isinstance(last[name], float | None) and name != "groups")
    table = _table(label, *headings, f"baseline on {split}" * bool(constant.keys() & figures_shown))
    for column in table.columns[:-1]:
        column.no_wrap = True
    table.columns[-1].overflow = "fold"
    for name in ("rows", *figures_shown):
        cells: list[str | Text] = []
        for figures in metrics.values():
            ends = interval(figures, name)
            cells += [_cell(figures[name], "none"), Text(f"[{', '.join(map(_cell, ends))}]" if ends else "", "dim")]
        table.add_row(name, *cells, _cell(constant.get(name)))
    console.print(table)
    for sentence in (*shortages(metrics), *among_sampled(metrics.values())):
        console.print(sentence, style="yellow")
    if not shortage(last) and "intervals" in last and is_below_baseline(last) and not beats_baseline(last):
        console.print(f"On {split}, the gain over the baseline may be chance.", style="yellow")


def show_differences(workdirs: list[str], settings: dict[str, list[Any]]) -> None:
    if not settings:
        console.print("The settings are the same.")
        return
    table = _table("setting", *workdirs)
    for column in table.columns:
        column.overflow = "fold"
    table.columns[0].no_wrap = True  # A key is never wrapped, however long the paths are.
    for key, values in settings.items():
        table.add_row(key, *("" if value is None else json.dumps(value, ensure_ascii=False) for value in values))
    console.print(table)


def show_comparison(workdirs: tuple[str, str], metrics: dict[str, dict[str, Any]], paired: dict[str, Any]) -> None:
    if not metrics:
        console.print(f"\n{workdirs[1]} holds out no row that {workdirs[0]} did not train on.", style="yellow")
    for label, differences in paired.get("labels", {"": paired}).items() if metrics else ():
        first, other = (metrics[x]["labels"][label] if label else metrics[x] for x in ("live", "candidate"))
        table = _table(label, *workdirs, "difference", "95% interval")
        for column in table.columns[1:3]:
            column.overflow = "fold"
        for name in ("rows", *main_metrics(other["intervals"])):
            key, style = ("auc_difference", "+.4f") if name == "auc" else ("relative_loss", "+.2%")
            found = (
                [differences.get(key), *(interval(differences, key) or ())]
                if name in ("auc", loss_of(other)[0])
                else []
            )
            texts = [f"{x - (key == 'relative_loss'):{style}}" for x in found if x is not None]
            table.add_row(name, _cell(first[name]), _cell(other[name]), *texts[:1], " to ".join(texts[1:]))
        console.print(table)
        if few := shortage(other):
            console.print(f"These rows hold {few}: too few to judge by.", style="yellow")


def show_predictions(spark: SparkSession, job: Job) -> None:
    """Prints the first few predictions, which it reads back from where they were written."""
    if not job.score:
        return
    table, path = job.score.table, Location.of(job.score.path or "")
    rows = spark.table(sql.table_name(table)) if table else spark.read.parquet(path.for_spark_reader)
    for column, value in job.score.partition.items():
        rows = rows.where(f"CAST({sql.name(column)} AS STRING) = {sql.literal(value)}")
    first_rows = _table(*rows.columns)
    for row in rows.head(_SHOWN_ROWS):
        first_rows.add_row(*(f"{value:.4f}" if isinstance(value, float) else str(value) for value in row))
    console.print(first_rows)


def show_places(job: Job) -> None:
    """Prints where the run's outputs are."""
    workdir = Workdir.of(job.workdir)
    places = {
        "encoded": Encoded.folder(job),
        "model": workdir.model,
        "metrics": workdir.metrics_json,
        "report": workdir.report,
    }
    lines = {name: str(place) for name, place in places.items() if place.exists()} | {"logs": str(workdir.logs)}
    if job.score:
        lines["predictions"] = f"table {job.score.table}" if job.score.table else str(Location.of(job.score.path or ""))
    console.print("\n" + "\n".join(f"{name:<13}{place}" for name, place in lines.items()))


def show_status(status: Status) -> None:
    """Prints the last days as a table, and below it what went wrong on them."""
    console.print(status.headline)
    days = status.days[-_SHOWN_DAYS:]
    columns = {
        "date": [day.date for day in days],
        "rows": [_cell(day.rows) for day in days],
        status.loss_name: [_cell(day.loss) for day in days],
        "calibration": [_cell(day.calibration) for day in days],
        "drift": [_cell(day.drift) for day in days],
        "verdict": [day.verdict for day in days],
        "data": [day.state for day in days],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    table = _table(*columns)
    for cells in zip(*columns.values(), strict=True):
        table.add_row(*map(Text, cells))
    console.print(table)
    if len(days) < len(status.days):
        console.print(f"The page has all {len(status.days):,} days.")
    lines = [f"{day.date}: {note}" for day in days for note in day.notes]
    lines += [f"{state.capitalize()}: {', '.join(dates)}" for state, dates in status.gaps.items()]
    if lines:
        console.print("\n" + "\n".join(lines))


def _table(*headings: str) -> Table:
    console.print()
    table = Table(*headings, box=None)
    for column in table.columns[1:]:
        column.justify = "right"
    return table


def _cell(value: float | None, undefined: str = "") -> str:
    if value is None:
        return undefined
    return f"{value:,}" if isinstance(value, int) else f"{value:#.2g}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"
