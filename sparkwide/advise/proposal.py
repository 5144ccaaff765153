"""From a sample to all that a job should say."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkwide.advise import dialect
from sparkwide.advise.evidence import Evidence
from sparkwide.advise.label import Outcome, find_label, is_position, judge_label
from sparkwide.advise.sample import Column, Sample, shown
from sparkwide.advise.uses import NUMERIC, Use, judge_columns
from sparkwide.config import Source
from sparkwide.config.rows import Task
from sparkwide.errors import DataError

_PREDICTION_COLUMNS = ("prediction", "probabilities", "model_id")
_BAD_ROWS_ADVICE = "Bad rows stop the run: mend them, or set input.max_bad_rows to save them aside"


@dataclass(frozen=True)
class Proposal:
    rows: int
    sampled: int
    input: dict[str, Any]
    label: Outcome
    split: dict[str, Any]
    uses: dict[str, Use]
    warnings: list[str]

    @property
    def expects_bad_rows(self) -> bool:
        return any(_BAD_ROWS_ADVICE in warning for warning in self.warnings)

    @property
    def left_out(self) -> dict[str, str]:
        return {name: use.reason for name, use in self.uses.items() if not use.encodings}


def propose(
    sample: Sample, source: Source, label: str, task: Task | None = None, positive: Sequence[str] = ()
) -> Proposal:
    nameless = sample.dialect.get("header") is False and not source.columns
    found, warnings = find_label(sample, label, nameless=nameless), []
    if nameless and not is_position(label):
        warnings.append(f"The file has no header, so {label!r} is taken to be column {found.removeprefix('c')}")
        sample, found = replace(sample, table=sample.table.rename_columns({found: label})), label

    numeric, decimal = dialect.with_decimal_points(sample, source)
    outcome = judge_label(sample.column(found), numeric.column(found), task, positive)
    columns = [numeric.column(name) for name in sample.table.column_names if name != found]
    uses = judge_columns(sample, columns, Evidence(outcome))
    if not any(use.encodings for use in uses.values()):
        reasons = "".join(f"\n  {shown(name)}: {use.reason}" for name, use in uses.items())
        raise DataError(f"{source.origin} has no column to learn from, beside the label. Check the data.{reasons}")

    settings = dialect.lasting_keys(sample, decimal) | source.model_dump(mode="json", exclude_defaults=True)
    numbers = [column for column in columns if column.name in uses and NUMERIC in uses[column.name].encodings]
    marks = _missing_marks(numbers, sample.column(found)) if sample.format == "csv" else []
    if marks:
        settings["missing"] = [*source.missing, *marks]
        warnings.append(f"{', '.join(map(shown, marks))} among numbers is taken to mean missing")
    if keys := [name for name, use in uses.items() if use.is_key and name.lower() not in _PREDICTION_COLUMNS]:
        settings.setdefault("keys", keys)
    warnings += [f"{shown(name)} {use.warning}" for name, use in uses.items() if use.warning]
    warnings += [f"{fault}. {_BAD_ROWS_ADVICE}" for fault in _faults(sample, outcome, numbers, marks)]
    return Proposal(sample.rows, sample.table.num_rows, settings, outcome, _split(uses), uses, warnings)


def _missing_marks(numbers: list[Column], label: Column) -> list[str]:
    """They hold for every column, so none may be a value of the label."""
    marks = dict.fromkeys(mark for column in numbers for mark in dialect.missing_marks(column))
    return [mark for mark in marks if mark not in label.counts]


def _faults(sample: Sample, outcome: Outcome, numbers: list[Column], marks: list[str]) -> list[str]:
    faults = [f"{sample.bad_rows:,} row(s) cannot be read"] if sample.bad_rows else []
    if unlabelled := np.isnan(outcome.values).mean():
        faults.append(f"About {unlabelled * sample.rows:,.0f} row(s) have no sound label")
    for column in numbers:
        if strays := [text for text in column.strays if text not in marks]:
            faults.append(f"{shown(column.name)} has {shown(strays[0])} among its numbers")
    return faults


def _split(uses: dict[str, Use]) -> dict[str, Any]:
    shares = {"valid": 0.1, "test": 0.1}
    for name, use in uses.items():
        if use.clock and use.clock.can_split:
            layout = {key: value for key, value in use.clock.settings.items() if key == "time_format"}
            return {"by": "time", "column": name} | layout | shares
    return {"by": "hash"} | shares
