"""Decides what a job should say about how its CSV files are written."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.advice.sample import Column, Sample
from sparkwide.config import Source
from sparkwide.sources.formats.csv.decimals import COMMA, POINT, notations


def with_decimal_points(sample: Sample, source: Source) -> tuple[Sample, str | None]:
    """Returns the sample with its numbers rewritten to use decimal points, and the mark that the job should state.

    The mark is None if the job should leave it to detection.
    """
    if sample.format != "csv":
        return sample, None
    table = sample.table
    texts = (name for name in table.column_names if pa.types.is_string(table[name].type))  # Derived ones may not be.
    numeric = {name: table[name].to_pylist() for name in texts if _may_be_numbers(sample.column(name))}
    chosen = notations(numeric, source, sample.dialect["delimiter"])
    for name, notation in chosen.items():
        sample = sample.with_column(name, pa.array(map(notation.rewrite, numeric[name]), pa.string()))
    marks = {
        chosen.get(name, POINT).decimal
        for name, values in numeric.items()
        if any(text and ("," in text or "." in text) for text in values)
    }
    # If the columns use different marks, the reader must keep detecting the mark of each column.
    return sample, marks.pop() if chosen and len(marks) == 1 else None


def lasting_keys(sample: Sample, decimal: str | None) -> dict[str, Any]:
    """Returns the `[input]` keys that should also hold for later files of the same data.

    A title line, a character set or a quoted newline may differ from file to file, so those are left to detection.
    """
    keys: dict[str, Any] = {}
    if sample.dialect.get("delimiter", ",") != ",":
        keys["delimiter"] = sample.dialect["delimiter"]
    if decimal:
        keys["decimal"] = decimal
    if sample.dialect.get("header") is False:  # With names, the columns are still found in a file without the label.
        keys["columns"] = sample.table.column_names
    return keys


def _may_be_numbers(column: Column) -> bool:
    texts = column.texts.drop_null().unique()
    fits = pc.match_substring_regex(texts, f"{POINT.pattern.pattern}|{COMMA.pattern.pattern}")
    return (pc.mean(fits).as_py() or 0) > 0.9
