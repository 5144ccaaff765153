"""Works out from a sample everything that a job file should say."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkwide.advice import dialect
from sparkwide.advice.amounts import amounts_of
from sparkwide.advice.clocks import Clock, clocks_of
from sparkwide.advice.evidence import Evidence
from sparkwide.advice.label import Outcome, classes_of, find_label, is_position, judge_label
from sparkwide.advice.logs import LogAdvice, advise, recurring_ids
from sparkwide.advice.recipe import Block, Recipe, recipe_for
from sparkwide.advice.sample import Column, Sample, shown
from sparkwide.advice.stray_lines import refuse_stray_lines
from sparkwide.advice.uses import Use, as_amounts, judge_columns, outdated
from sparkwide.config import Job, Source, Split
from sparkwide.config.label import Task
from sparkwide.dataset.encoded import SPLITS
from sparkwide.dataset.split import Splitter
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import DataError
from sparkwide.sources.derive import named
from sparkwide.values.checks import Checks
from sparkwide.values.column import Columns

_PREDICTION_COLUMNS = ("prediction", "probabilities", "model_id")
_MOST_KEYS = 50
_DAY = 86_400
_HELD_OUT = {"valid": 0.1, "test": 0.1}


@dataclass(frozen=True)
class Wishes:
    """What the user has decided already, on the command line or in the job file."""

    task: Task | None = None
    positive: Sequence[str] = ()
    group: str | None = None
    exclude: Sequence[str] = ()
    split: Split | None = None
    seed: int = Job.model_fields["seed"].default
    reads_labels: bool = True
    """Whether features may be made of other rows' labels."""


_NO_WISHES = Wishes()


@dataclass(frozen=True)
class Proposal:
    rows: int
    sampled: int
    input: dict[str, Any]
    label: Outcome
    split: dict[str, Any]
    uses: dict[str, Use]
    recipe: Recipe
    log: LogAdvice
    warnings: list[str]
    bad_rows: int
    """The estimated number of bad rows in the whole data. A row with two faults counts twice."""

    @property
    def keys_note(self) -> str | None:
        """A note on how to match predictions with their rows when no column is a row id, or None if none is needed."""
        keys = self.input.get("keys", ())
        if not keys:
            return 'No column is a row id. To write some columns beside the predictions, add keys = ["a", "b"]'
        if len(keys) > 1 and not any(use.is_key for use in self.uses.values()):
            return "No column is a row id, so the feature columns are written beside the predictions. `keys` lists them"
        return None

    @property
    def left_out(self) -> dict[str, str]:
        return {name: use.reason for name, use in self.uses.items() if not use.encodings}

    @property
    def used_columns(self) -> int:
        return len(self.uses) - len(self.left_out)

    @property
    def features(self) -> list[Block]:
        """The `[[features]]` blocks. Columns that are encoded alike share one."""
        blocks: dict[str, Block] = {}
        for name, encodings in self.recipe.encodings.items():
            for encoding in encodings:
                blocks.setdefault(repr(encoding), {"columns": []} | encoding)["columns"].append(name)
        if self.log.history:
            item = self.log.history[0]["item"]
            encodings, last = self.recipe.encodings[item], self.uses[item].encodings[-1]
            own: Block = {key: last[key] for key in ("encoding", "normalize") if key in last}
            if any(x["encoding"] == last["encoding"] for x in encodings):
                own["share"] = item if len(encodings) == 1 else f"{item}:{own['encoding']}"
            blocks["history"] = {"columns": [f"{item}_history"], **own, "pooling": "mean"}
        return [*blocks.values(), *self.recipe.blocks]

    @property
    def sections(self) -> dict[str, Any]:
        """The proposal as the sections of a job, without the place of its input."""
        sections = {
            "input": {key: value for key, value in self.input.items() if key not in ("path", "table", "sql", "where")},
            "label": self.label.settings,
            "split": self.split,
            "features": self.features,
            "aggregate": [keys for keys, _ in self.log.aggregates],
        }
        return sections | ({"history": self.log.history[0]} if self.log.history else {})


def propose(
    sample: Sample,
    source: Source,
    label: str,
    wishes: Wishes = _NO_WISHES,
    draw_users: Callable[[str], Sample] | None = None,
) -> Proposal:
    """`draw_users` draws all the rows of some values of a column. Without it, no aggregate or history is proposed."""
    nameless = sample.dialect.get("header") is False and not source.columns
    found, warnings = find_label(sample, label, nameless=nameless), []
    drawn, task, positive = sample, wishes.task, wishes.positive
    if nameless and not is_position(label):
        warnings.append(f"The file has no header, so {label!r} is taken to be column {found.removeprefix('c')}")
        sample, found = replace(sample, table=sample.table.rename_columns({found: label})), label

    excluded = [name for name in named(wishes.exclude, sample.table.column_names) if name != found]
    group = wishes.group and find_column(wishes.group, sample.table.column_names, "--group")
    sample, unlabelled = _with_labels(sample, found)
    numeric, decimal = dialect.with_decimal_points(sample, source)
    names = sample.table.column_names
    amounts = {name: x for name in names if (x := amounts_of(numeric.column(name), source.decimal))}
    for name in (name for name in amounts if amounts[name].numbers is not None):
        numeric = numeric.with_column(name, amounts[name].numbers)
    refuse_stray_lines(sample, numeric, found, task_is_given=bool(task or positive))
    group = group or ("qid" if sample.format == "libsvm" and "qid" in names and found != "qid" else None)
    outcome = judge_label(sample.column(found), numeric.column(found), task, positive, group)
    if (own := amounts.pop(found, None)) and outcome.is_number:
        outcome = replace(outcome, settings=outcome.settings | own.settings)
        warnings += [f"{shown(found)} {own.warning}"] * bool(own.warning)
    columns = [numeric.column(name) for name in names if name not in (found, group, *excluded)]
    uses = judge_columns(sample, columns, Evidence(outcome))
    uses |= {name: as_amounts(uses[name], x) for name, x in amounts.items() if name in uses}
    split, uses = _with_split(columns, uses)
    if group:
        split = {"by": "hash", "key": [group], **_HELD_OUT}
    if wishes.split:
        split = wishes.split.over(split)
    if not any(use.encodings for use in uses.values()):
        reasons = "".join(f"\n  {shown(name)}: {use.reason}" for name, use in uses.items())
        raise DataError(f"{source.origin} has no column to learn from, beside the label. Check the data.{reasons}")

    settings = dialect.lasting_keys(sample, decimal) | source.model_dump(mode="json", exclude_defaults=True)
    marks = _missing_marks(uses, sample.column(found)) if sample.format == "csv" else []
    if marks:
        settings["missing"] = [*source.missing, *marks]
        warnings.append(f"{', '.join(map(shown, marks))} is taken to mean missing, in every column")
    warnings += [f"{shown(name)} {use.warning}" for name, use in uses.items() if use.warning]
    faults = dict(_faults(sample, outcome, uses, marks, unlabelled))
    warnings += faults
    if faults:
        warnings.append(
            "Bad rows stop the run: fix them, or set input.max_bad_rows to skip them and save them separately"
        )
    if keys := [group] * bool(group) + _keys(uses):
        settings.setdefault("keys", keys)
    times = _times(sample, split["column"]) if "column" in split else None
    training = _training_rows(sample, found, Split(**split), wishes.seed, times)
    columns = [column for column in columns if column.name in uses]
    recipe = recipe_for(columns, uses, outcome, training, times, reads_labels=wishes.reads_labels)
    log = LogAdvice()
    has_clock = split.get("column") in uses and uses[split["column"]].clock
    if draw_users and has_clock and not (nameless or faults) and (ids := recurring_ids(columns, uses)):
        events = sample if len(drawn.table) == drawn.rows else draw_users(ids[0])
        log = _log_advice(events, found, outcome, uses, ids, split["column"])
        if log.aggregates:
            settings.setdefault("time", split["column"])
    uses |= dict.fromkeys(excluded, Use("excluded"))
    return Proposal(
        drawn.rows, len(drawn.table), settings, outcome, split, uses, recipe, log, warnings, sum(faults.values())
    )


def _log_advice(
    events: Sample, label: str, outcome: Outcome, uses: dict[str, Use], ids: list[str], time: str
) -> LogAdvice:
    task, clocks = outcome.settings.get("task", "binary"), clocks_of(events.column(time))
    if task not in ("binary", "regression") or not clocks or clocks[0].settings.get("unit") == "spreadsheet":
        return LogAdvice()
    column = events.column(label)
    try:
        labels = judge_label(column, column, task, [*map(str, outcome.settings.get("positive", ()))], None).values
    except DataError:  # These few users may not show the label's classes, or its amounts may need their symbols.
        return LogAdvice()
    found = advise([events.column(name) for name in uses], uses, ids, clocks[0].seconds, labels)
    aggregates = [(keys | {"sum": [label]}, gain) for keys, gain in found.aggregates]
    return LogAdvice(aggregates, found.history and (found.history[0] | {"time": time}, found.history[1]))


def _with_labels(sample: Sample, label: str) -> tuple[Sample, int]:
    """Returns the sample without its unlabelled rows, and an estimate of how many of those the whole data has.

    Unlabelled rows are dropped because they may not be data rows at all.
    """
    if (column := sample.column(label)).is_nested:
        return sample, 0
    table = sample.table.filter(list(map(bool, classes_of(column))))
    unlabelled = round(sample.rows * (1 - len(table) / len(sample.table)))
    return (replace(sample, table=table, rows=sample.rows - unlabelled), unlabelled) if len(table) else (sample, 0)


def _times(sample: Sample, name: str) -> np.ndarray:
    """Returns the numbers by which a column orders the rows, with NaN where it has none."""
    column = sample.column(find_column(name, sample.table.column_names, "split.column"))
    times = clocks[0].seconds if (clocks := clocks_of(column)) else column.numbers
    return np.full(len(sample.table), np.nan) if times is None else times


def _training_rows(sample: Sample, label: str, split: Split, seed: int, times: np.ndarray | None) -> np.ndarray:
    """Marks the rows of the sample that the split assigns to training."""
    if times is not None:
        # If the held-out periods are given by their starts, only the earlier half of the rows is taken to be safe.
        held_out = sum(0.25 if (share := split.fraction(name)) is None else share for name in _HELD_OUT)
        return np.asarray(times < np.nanquantile(times, 1 - held_out))
    names = [name for name in sample.table.column_names if name != label]
    columns = Columns({name: sample.column(name).values for name in names}, Checks(len(sample.table)))
    return np.asarray(Splitter(split, seed, {}, None)(columns, columns.digest(names)) == SPLITS.index("train"))


def _keys(uses: dict[str, Use]) -> list[str]:
    """Returns the columns to write beside the predictions: the row ids or, if there are none, the features.

    Rows with equal features have the same prediction, so a join on the features is correct. If a feature is hashed, no
    features are returned: its values are private, and the others would not be enough for a join.
    """
    usable = {name: use for name, use in uses.items() if name.lower() not in _PREDICTION_COLUMNS}
    features = [name for name, use in usable.items() if use.encodings or use.clock]
    will_do = len(features) <= _MOST_KEYS and not any(use.is_hashed for use in uses.values())
    return [name for name, use in usable.items() if use.is_key] or (features if will_do else [])


def _with_split(columns: list[Column], uses: dict[str, Use]) -> tuple[dict[str, Any], dict[str, Use]]:
    """Returns the keys of `[split]`, and the columns' uses as adjusted for that split."""
    clocks = {name: use.clock for name, use in uses.items() if use.clock}
    if first := next((clock for clock in clocks.values() if clock.can_split), None):
        # A log may have both a date and an exact time, and only the time orders the rows of one day.
        alike = [name for name, clock in clocks.items() if clock.can_split and _agree(clock, first)]
        name = max(alike, key=lambda name: len(np.unique(clocks[name].seconds)))
        layout = {key: value for key, value in clocks[name].settings.items() if key == "time_format"}
        split = {"by": "time", "column": name, **layout, **_HELD_OUT}
        return split, uses | outdated(columns, uses, clocks[name], _HELD_OUT)
    return {"by": "hash", **_HELD_OUT}, uses


def _agree(clock: Clock, other: Clock) -> bool:
    """Returns whether `other` holds the dates of a clock's times, perhaps in another time zone, or is that clock."""
    is_daily = not np.any(other.seconds % _DAY)
    return clock is other or bool(is_daily and np.ptp(clock.seconds - other.seconds) < 1.5 * _DAY)


def _missing_marks(uses: dict[str, Use], label: Column) -> list[str]:
    """Returns the words that recur among numbers or times, such as "unknown", and so probably mean a missing value.

    `input.missing` applies to every column, so the label's values are never returned.
    """
    recurring = dict.fromkeys(text for use in uses.values() for text, count in use.strays.items() if count > 2)
    return [text for text in recurring if not re.search("[0-9]", text) and text not in label.counts]


def _faults(
    sample: Sample, outcome: Outcome, uses: dict[str, Use], marks: list[str], unlabelled: int
) -> Iterator[tuple[str, int]]:
    """Yields a description of each kind of bad row, with the estimated number of such rows in the whole data."""
    scale = sample.rows / len(sample.table)
    if sample.bad_rows:
        yield f"{sample.bad_rows:,} row(s) cannot be read. The first: {sample.first_bad_row}", sample.bad_rows
    if unlabelled := unlabelled + round(np.isnan(outcome.values).sum() * scale):
        yield f"About {unlabelled:,} row(s) have no valid label", unlabelled
    for name, use in uses.items():
        if strays := {text: count for text, count in use.strays.items() if text not in marks}:
            example = "text" if use.is_hashed else shown(next(iter(strays)))
            fault = f"{shown(name)} has {example} among its {'times' if use.clock else 'numbers'}"
            yield fault, round(sum(strays.values()) * scale)
