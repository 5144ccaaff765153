"""Finds the columns that are probably other outcomes of the event that the label describes.

Such a column is not known when a prediction is made, although it does not give the label away. No test can be sure of
that, so two signs are taken: the column's name, and a funnel that leads from the column to the label.
"""

import re
from collections.abc import Sequence

import numpy as np

from sparkwide.advice.label import Outcome
from sparkwide.advice.sample import NEARLY_ALL, Column

_EVENT = re.compile(
    r"(click|lik|view|play|watch|convert|purchas|follow|forward|shar|comment|hat|install|visit|subscrib)(e|ed)?"
    r"|conversion|dwell|buy|bought|cart|revenue|spend|spent"
)
# These words mark a count over earlier events, or a property of something else.
_NOT_THIS_EVENT = re.compile(
    r"prev(ious)?|last|past|prior|hist(ory)?|recent|num|count|cnt|avg|mean|total|rate|ratio|since|before|ever"
    r"|days?|user|item|id|type|price|pos(ition)?|\d+[hdw]"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+[a-z]?")
_BEYOND_CHANCE = 5.0  # This is in standard deviations.
_FEWEST_ROWS = 100


def likely_outcomes(columns: Sequence[Column], outcome: Outcome) -> dict[str, str]:
    """Returns the likely outcomes among the columns, each with the reason."""
    if outcome.settings["task"] == "multiclass":
        return {}
    found = {}
    for column in columns:
        if (values := _as_numbers(column)) is None:
            continue
        known = ~np.isnan(values) & ~np.isnan(outcome.values)
        values, labels = values[known], outcome.values[known]
        if _names_an_event(column.name) and _names_an_event(outcome.settings["column"]) and _agree(values, labels):
            found[column.name] = "it is named as one and rises with the label"
        elif not outcome.is_number and _follows(values, labels):
            found[column.name] = "it is true for most positive rows, and for hardly any other"
    return found


def _as_numbers(column: Column) -> np.ndarray | None:
    if column.numbers is not None or not {text.lower() for text in column.counts} <= {"true", "false"}:
        return column.numbers
    return np.array([np.nan if text is None else text.lower() == "true" for text in column.texts.to_pylist()], float)


def _names_an_event(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    return any(map(_EVENT.fullmatch, words)) and not any(map(_NOT_THIS_EVENT.fullmatch, words))


def _agree(values: np.ndarray, labels: np.ndarray) -> bool:
    if len(values) < _FEWEST_ROWS or not (values.std() and labels.std()):
        return False
    return bool(np.corrcoef(values, labels)[0, 1] * np.sqrt(len(values)) > _BEYOND_CHANCE)


def _follows(values: np.ndarray, labels: np.ndarray) -> bool:
    """Returns whether the column is a flag that marks a later step of a funnel, which only positive rows reach."""
    flagged = labels[values == 1]
    if not np.isin(values, (0, 1)).all() or len(flagged) < _FEWEST_ROWS or labels.mean() > 0.75:
        return False
    return bool(flagged.mean() >= NEARLY_ALL and flagged.sum() >= labels.sum() / 2)
