"""Finds a line in a file that is not a data row, such as a line of units, a total or a comment.

Such a line would make a numeric label look like classes, and numeric columns look like text. A line without a label
does no harm, since it is a bad row and is left out when the columns are analysed.
"""

from collections import Counter
from collections.abc import Iterator
from math import isclose
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.advice.label import classes_of, plain_task
from sparkwide.advice.sample import Column, Sample
from sparkwide.errors import DataError
from sparkwide.sources.formats.csv.reader import TOTAL
from sparkwide.values.numbers import NUMBER

Finding = tuple[int, str]
"""The index of a row in the sample, and what is wrong with that row."""

_FEW = 0.05  # This is a fraction of the rows.
_TELLING_ROWS = 10
_FAR_RARER = 5  # A label is suspect if both usual classes are this many times as common.


class StrayLine(DataError):
    """Raised for a line that is not a data row. `values` holds its raw values, by which the line can be found."""

    def __init__(self, fault: str, values: dict[str, Any]) -> None:
        super().__init__(f"A row {fault}.")
        self.fault, self.values = fault, values


def refuse_stray_lines(written: Sample, numeric: Sample, label: str, *, task_is_given: bool) -> None:
    """Raises `StrayLine` for the first line of the sample that does not look like a data row.

    `numeric` is the same sample as `written`, with its amounts as plain numbers.
    """
    if (own := numeric.column(label)).is_nested:
        return
    others = [x for x in map(numeric.column, numeric.table.column_names) if not x.is_nested and x.name != label]
    lone = _lone_labels(own)
    findings = [*_captions(others, lone | _words_among_numbers(own)), *_totals(others, own)]
    for row, fault in findings or ([] if task_is_given else _odd_labels(own, lone)):
        values = written.table.select([column.name for column in (own, *others)]).slice(row, 1).to_pylist()[0]
        raise StrayLine(fault, values)


def _captions(columns: list[Column], odd_label: np.ndarray) -> Iterator[Finding]:
    """Yields the rows that have an unusual label and, in a numeric column, a word that no ordinary row has."""
    for column in columns if odd_label.any() else ():
        ordinary = pc.is_in(column.texts, column.texts.filter(~odd_label).unique())
        for row in np.flatnonzero(_words_among_numbers(column) & ~np.asarray(ordinary)).tolist():
            yield row, f"is no data: it has an odd label, and words among the numbers of {column.name!r}. Remove it"


def _totals(columns: list[Column], label: Column) -> Iterator[Finding]:
    """Yields the rows that are named as a total or a mean, or whose label is the sum of all the others."""
    for column in columns:
        named = _rows_with(column, list(filter(TOTAL.match, column.strays)))
        if 0 < named.sum() <= len(named) / 4 and _are_summaries(columns, column, named):
            yield int(named.argmax()), f"is no data: column {column.name!r} calls it a total or a mean. Remove it"
    if label.numbers is not None and np.count_nonzero(numbers := np.nan_to_num(label.numbers)) > _TELLING_ROWS:
        row = int(np.abs(numbers).argmax())
        if abs(numbers[row]) > 1 and isclose(2 * numbers[row], numbers.sum(), rel_tol=1e-6):
            yield row, "is no data: its label is the sum of all the others. Remove it"


def _are_summaries(columns: list[Column], naming: Column, named: np.ndarray) -> bool:
    """Returns whether the `named` rows really are totals, since a shop may be named Total too.

    A shop's name does not stand among numbers, and its rows are filled in as usual.
    """
    if pc.all(pc.match_substring_regex(naming.texts.filter(~named), rf"{NUMBER}|^[0-9][-0-9/.: T]+$")).as_py():
        return True
    left_empty = [column for column in columns if np.array_equal(column.texts.is_null(), named)]
    return len(named) > _TELLING_ROWS and (len(left_empty) > 1 or any(not x.recurrence for x in left_empty))


def _odd_labels(label: Column, lone: np.ndarray) -> Iterator[Finding]:
    """Yields a row whose label occurs only once and would by itself change the task.

    It may be a typo or a rare class, and only the user knows which.
    """
    advice = "Remove it if it is no data, or else give --task"
    if not lone.any():
        return
    if plain_task(label) == "multiclass" and (words := lone & _words_among_numbers(label)).any():
        yield int(words.argmax()), f"has a word for its label, where the other rows have numbers. {advice}"
    usual = Counter(filter(None, classes_of(Column(label.name, label.values.filter(~lone), label.rows))))
    if len(usual) == 2 and min(usual.values()) >= _FAR_RARER * lone.sum() and not _are_counts(label):
        yield int(lone.argmax()), f"has a third label, where the other rows have one of two. {advice}"


def _are_counts(label: Column) -> bool:
    """Returns whether the labels are small counts. Among many zeros and some ones, a single 2 is not an error."""
    is_small = label.numbers is not None and label.is_whole and np.nanmax(label.numbers) <= _TELLING_ROWS
    return bool(is_small and plain_task(label) == "regression")


def _lone_labels(label: Column) -> np.ndarray:
    """Marks the rows whose label occurs only once, provided that nearly all other labels recur.

    The two most frequent classes are never marked, however rare the second is.
    """
    classes = classes_of(label)
    lone = {value for value, count in Counter(filter(None, classes)).most_common()[2:] if count == 1}
    return np.array([value in lone for value in classes], bool) & (len(lone) <= max(_FEW * len(classes), 1))


def _words_among_numbers(column: Column) -> np.ndarray:
    """Marks the rows that have a word in a numeric column. If words are common there, no row is marked."""
    few = max(_FEW * column.present, 1)
    return _rows_with(column, list(column.strays) if sum(column.strays.values()) <= few < column.present else [])


def _rows_with(column: Column, values: list[str]) -> np.ndarray:
    return np.asarray(pc.is_in(column.texts, pa.array(values, pa.string())))
