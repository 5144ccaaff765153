"""Finds the label column, and decides which task its values call for."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from sparkwide.advice.sample import Column, Sample, shown
from sparkwide.config.label import Task
from sparkwide.encodings.numeric import is_heavy_tailed
from sparkwide.errors import DataError, JobError, suggestion
from sparkwide.tasks.multiclass import MAX_CLASSES
from sparkwide.values.numbers import MISSING_MARKS
from sparkwide.values.text import literal_text, literal_texts

_FEW_CLASSES = 10
_LISTED_COLUMNS = 40
_HIGHEST_GRADE = 30
_COUNTS_SPREAD = 10  # A count's variance is near its mean, and an amount's is far above it.
_PLAIN_YES, _PLAIN_NO = {"1", "+1", "true"}, {"0", "-1", "false"}
_YES = re.compile(r"y|yes|t|true|j|ja|wahr|oui|vrai|s[ií]|sim|pos|positive|\+|>.*")
_NO_CLASS = set(MISSING_MARKS) - {"none", "-"}  # Those two are often real answers.


@dataclass(frozen=True)
class Outcome:
    """The proposed `[label]` section, the reason for it, and the sample's labels as numbers."""

    settings: dict[str, Any]
    """The keys of `[label]`."""
    reason: str
    values: np.ndarray
    """Each sampled row's label as a number or as a class index from 0, with NaN where the label is invalid."""

    @property
    def is_number(self) -> bool:
        return self.settings["task"] in ("regression", "ranking")


def find_label(sample: Sample, wanted: str, *, nameless: bool) -> str:
    """Returns the name of the label column, which `wanted` gives by name or by position.

    If the columns are `nameless`, any other name stands for the first or last column, if one of them is obviously a
    label.
    """
    names = sample.table.column_names
    if same := [name for name in names if name.lower() == wanted.lower()]:
        return wanted if wanted in names else same[0]
    places = {"first": 0, "last": -1} | {str(n + 1): n for n in range(len(names))}
    places |= {str(-n): -n for n in range(1, len(names) + 1)}
    if wanted in places:
        return names[places[wanted]]
    if nameless and not is_position(wanted):
        ends = [sample.column(name) for name in (names[0], names[-1])]
        for most in (2, _FEW_CLASSES):
            if len(obvious := [end.name for end in ends if 2 <= len(end.counts) <= most]) == 1:
                return obvious[0]
    listed = names if len(names) <= _LISTED_COLUMNS else [*names[: _LISTED_COLUMNS - 1], names[-1]]
    advice = "The file has no header: give a position, or name the columns with --columns."
    raise JobError(
        f"--label: the data has no column {wanted!r}. {advice if nameless else suggestion(wanted, names)}"
        + "".join(f"\n  {shown(name)}: {_glimpse(sample.column(name))}" for name in listed)
    )


def _glimpse(column: Column) -> str:
    """Describes a column for an error message. It quotes values only if they are few, since others may be private."""
    if column.is_nested:
        return "lists or nested values"
    return column.examples(3) if len(column.counts) <= _FEW_CLASSES else f"{len(column.counts):,} values"


def is_position(label: str) -> bool:
    return bool(re.fullmatch(r"first|last|[cC-]?[0-9]+|", label))


def judge_label(
    written: Column, numeric: Column, task: Task | None, positive: Sequence[str], group: str | None = None
) -> Outcome:
    """Returns the `[label]` settings that suit the column `written`, with the reason for them.

    `numeric` is the same column with decimal points, as regression reads it. `group` names a column of queries.
    """
    if written.is_nested:
        raise JobError(f"--label: {written.name!r} must hold single values. Choose another column.")
    texts = pc.utf8_trim(literal_texts(written.values), " ").to_pylist()
    classes = Counter(filter(None, map(_class_of, texts)))
    # Positives can be so rare that a sample has none.
    may_hide_positives = written.rows > len(texts) and (positive or set(classes) <= _PLAIN_NO)
    if len(classes) < (1 if may_hide_positives else 2):
        found = f"only {shown(next(iter(classes)))}" if classes else "no values"
        raise DataError(f"The label {written.name!r} has {found}, so there is nothing to learn. Check --label.")
    if positive and task not in (None, "binary"):
        raise JobError(f"--positive applies to a binary task, not to {task}. Remove one of them.")
    many_valued: Task = "ranking" if group and _are_grades(numeric) else _task_of(numeric)
    match task or ("binary" if positive or len(classes) <= 2 else many_valued):
        case "binary":
            outcome = _binary(written.name, texts, classes, positive)
        case "multiclass":
            outcome = _multiclass(numeric, texts, classes)
        case "ranking":
            outcome = _ranking(numeric, group)
        case _:
            outcome = _regression(numeric)
    return replace(outcome, settings=outcome.settings | {"group": group}) if group else outcome


def plain_task(label: Column) -> Task:
    """Returns the task that these labels suggest when the user has named none."""
    return "binary" if len(set(classes_of(label)) - {None}) <= 2 else _task_of(label)


def classes_of(label: Column) -> list[str | None]:
    """Returns each row's class, or None for a row that has no label."""
    return list(map(_class_of, pc.utf8_trim(literal_texts(label.values), " ").to_pylist()))


def _class_of(label: str | None) -> str | None:
    """Returns a label's class, ignoring letter case and a final full stop, or None if the label is missing."""
    return None if label is None or label.lower() in _NO_CLASS else label.lower().removesuffix(".")


def _task_of(column: Column) -> Task:
    if column.numbers is None or column.is_written_as_code:
        return "multiclass"
    is_class = column.is_whole and len(column.counts) <= _FEW_CLASSES and not _counts_rare_events(column.numbers)
    return "multiclass" if is_class else "regression"


def _counts_rare_events(numbers: np.ndarray) -> bool:
    """Returns whether most numbers are 0, and each of 1, 2 and 3 is at most half as common as the one before."""
    shares = np.array([np.mean(numbers == count) for count in range(4)])
    return bool(np.nanmin(numbers) == 0 and shares[0] > 0.5 and shares[2] and (shares[1:] <= shares[:-1] / 2).all())


def _binary(name: str, texts: list[str | None], classes: Counter[str], positive: Sequence[str]) -> Outcome:
    known = ", ".join(shown(label) for label, _ in classes.most_common(_FEW_CLASSES))
    spellings = {label.lower(): label for label in reversed(texts) if label and _class_of(label)}
    is_plain = not positive and set(spellings) <= _PLAIN_YES | _PLAIN_NO
    if positive:
        yes, why = {_class_of(literal_text(label.strip())) for label in positive}, "as given"
        if len(classes) > 1 and not yes & set(classes):
            raise JobError(f"--positive: the label {name!r} never has {positive[0]!r}. It has {known}.")
    elif is_plain:
        yes, why = set(_PLAIN_YES), "1 or true"
    elif len(classes) > 2:
        raise JobError(f"The label {name!r} has {len(classes):,} values: {known}. Say with --positive which mean yes.")
    elif len(affirming := list(filter(_YES.fullmatch, classes))) == 1:
        yes, why = {affirming[0]}, "the value that means yes"
    else:
        yes, why = {min(sorted(classes, reverse=True), key=classes.__getitem__)}, "the rarer value"
    settings: dict[str, Any] = {"column": name, "task": "binary"}
    if not is_plain:
        settings["positive"] = [label for label in spellings.values() if _class_of(label) in yes] or list(positive)
        if len(classes) == 2:  # A third value is then a bad row, instead of silently counting as negative.
            settings["negative"] = [label for label in spellings.values() if _class_of(label) not in yes]
    values = np.array([label in yes if label else np.nan for label in map(_class_of, texts)], float)
    chosen = why if is_plain else f"{shown(settings['positive'][0])} ({why})"
    return Outcome(settings, f"binary: positive is {chosen}, in {np.nanmean(values):.1%} of the rows", values)


def _multiclass(column: Column, texts: list[str | None], classes: Counter[str]) -> Outcome:
    if len(classes) > MAX_CLASSES:
        raise JobError(
            f"The label {column.name!r} has more than {MAX_CLASSES:,} classes. "
            "Check --label, or for a number give --task regression."
        )
    codes = {label: code for code, (label, _) in enumerate(Counter(filter(None, texts)).most_common())}
    advice = '; if they are amounts, make the task "regression"' if column.numbers is not None else ""
    return Outcome(
        {"column": column.name, "task": "multiclass"},
        f"multiclass: {len(codes)} classes, such as {column.examples()}{advice}",
        np.array([codes.get(label or "", np.nan) for label in texts], float),
    )


def _are_grades(column: Column) -> bool:
    numbers = column.numbers
    return numbers is not None and column.is_whole and 0 <= np.nanmin(numbers) <= np.nanmax(numbers) <= _HIGHEST_GRADE


def _ranking(column: Column, group: str | None) -> Outcome:
    if not group or column.numbers is None or not _are_grades(column):
        raise JobError(f"Ranking needs --group, and grades from 0 to {_HIGHEST_GRADE} as its label. Check --task.")
    reason = f"ranking: grades from {np.nanmin(column.numbers):g} to {np.nanmax(column.numbers):g} within each query"
    return Outcome({"column": column.name, "task": "ranking"}, reason, column.numbers)


def _regression(column: Column) -> Outcome:
    if (numbers := column.numbers) is None:
        found = shown(next(iter(column.strays), "inf"))
        raise JobError(f"Regression needs numbers, but the label {column.name!r} has {found}. Check --task.")
    reason = f"regression: numbers from {np.nanmin(numbers):g} to {np.nanmax(numbers):g}"
    settings, known = {"column": column.name, "task": "regression"}, numbers[~np.isnan(numbers)]
    zeros = np.mean(known == 0)
    if known.min() >= 0 and (zeros > 0.5 or is_heavy_tailed(known)):
        settings["loss"] = "poisson" if column.is_whole and known.var() < _COUNTS_SPREAD * known.mean() else "tweedie"
        reason += f", {zeros:.0%} of them 0" if zeros > 0.5 else ", with a heavy tail"
        reason += f", so the loss is {settings['loss']}, which never predicts below zero"
    return Outcome(settings, reason, numbers)
