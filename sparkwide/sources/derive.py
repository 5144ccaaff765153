"""Runs the job's own SQL. It sees a text column of numbers as numbers, and everything else sees the text."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkwide.dataset import values
from sparkwide.dataset.projection import Projection
from sparkwide.sources.formats import PROBLEM
from sparkwide.spark import sql
from sparkwide.values.numbers import NUMBER, WHOLE, without_missing_marks

Kind = Literal["text", "integer", "number"]

_WORD = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`((?:[^`]|``)*)`|(\w+)\b(?!\s*\()""", re.DOTALL)
_LOOKS_LIKE_AN_ID = r"^[+-]?(0[0-9]|[0-9]{19})"


def words(expressions: Iterable[str | None]) -> set[str]:
    """The names, in lower case, that SQL expressions might mean as columns."""
    found = (match for expression in expressions for match in _WORD.findall(expression or ""))
    return {(quoted.replace("``", "`") or bare).lower() for quoted, bare in found} - {""}


def mentioned(expressions: Iterable[str | None], columns: Iterable[str]) -> list[str]:
    names = words(expressions)
    return [column for column in columns if column.lower() in names]


def kind_of(kind: T.DataType, sample: pa.ChunkedArray | None) -> Kind:
    """`sample` holds the first values of a text file's column."""
    if isinstance(kind, T.NumericType):
        return "integer" if isinstance(kind, T.IntegralType) else "number"
    present = without_missing_marks(sample.cast(pa.string())).drop_null() if sample is not None else []
    if not len(present) or pc.any(pc.match_substring_regex(present, _LOOKS_LIKE_AN_ID)).as_py():
        return "text"
    if pc.all(pc.match_substring_regex(present, WHOLE)).as_py():
        return "integer"
    return "number" if pc.all(pc.match_substring_regex(present, NUMBER)).as_py() else "text"


def derived(
    frame: DataFrame,
    derive: Mapping[str, str],
    types: Mapping[str, Kind],
    where: str | None = None,
    partition_columns: Collection[str] = (),
) -> DataFrame:
    """`frame` has a PROBLEM column."""
    if not (derive or where):
        return frame
    projection, readers = Projection(frame), {"integer": values.whole_number, "number": values.number}
    typed = {
        column: readers[types[column]](projection, column, " for the job's SQL; if that is wrong, set input.types")
        for column in mentioned([*derive.values(), where], types)
        if types[column] != "text" and isinstance(projection.type_of(column), T.StringType)
    }
    aside = {f"_sparkwide_text_{index}": column for index, column in enumerate(typed)}
    order = list(dict.fromkeys([*frame.columns, *derive]))
    texts = {hidden: sql.name(column) for hidden, column in aside.items()}
    frame = projection.select(typed | texts | {PROBLEM: projection.problem()}, keep=True)
    for column, expression in derive.items():
        with sql.blaming(f"derive.{column}"):
            frame = frame.withColumn(column, F.expr(expression))
    if where:
        # A bad row may fail the condition only because it is bad. Partitions, though, must still be pruned.
        prunes = set(mentioned([where], order)) <= set(partition_columns)
        with sql.blaming("where"):
            frame = frame.where(F.expr(where) if prunes else F.expr(where) | F.col(PROBLEM).isNotNull())
    original = {column: hidden for hidden, column in aside.items()}
    return sql.select(frame, {column: original.get(column) or sql.name(column) for column in order})
