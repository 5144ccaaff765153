"""Runs the job's SQL, which is `where` and the expressions in `[derive]`.

That SQL sees a text column that holds numbers as numbers. Everything else still sees the original text.
"""

from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise, zip_longest
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkwide.sources.formats import PROBLEM
from sparkwide.spark import sql
from sparkwide.spark.tokens import Token, tokens_of
from sparkwide.values.numbers import MISSING_MARKS, NUMBER, WHOLE, without_missing_marks

Kind = Literal["text", "integer", "number"]

_LOOKS_LIKE_AN_ID = r"^[+-]?(0[0-9]|[0-9]{19})"


def words(expressions: Iterable[str | None]) -> set[str]:
    """Returns the lower-case words in SQL expressions that might name columns. Function names are left out."""
    pairs = (pair for x in filter(None, expressions) for pair in zip_longest(tokens_of(x), tokens_of(x)[1:]))
    return {token.name for token, following in pairs if token.name and not _is_call(token, following)}


def _is_call(token: Token, following: Token | None) -> bool:
    return following is not None and following.written == "(" and not token.written.startswith("`")


def mentioned(expressions: Iterable[str | None], columns: Iterable[str]) -> list[str]:
    """Returns the columns that the SQL expressions read."""
    return named(words(expressions), columns)


def named(names: Iterable[str], columns: Iterable[str]) -> list[str]:
    """Returns the columns that have one of these names, in any letter case."""
    wanted = set(map(str.lower, names))
    return [column for column in columns if column.lower() in wanted]


def needed_by(columns: Iterable[str], derive: Mapping[str, str]) -> dict[str, str]:
    """Returns the derived columns among `columns`, and those that they depend on, in the order of `derive`."""
    wanted, needed = set(map(str.lower, columns)), {}
    for name, expression in reversed([*derive.items()]):
        if name.lower() in wanted:
            wanted, needed[name] = wanted | words([expression]), expression
    return dict(reversed(needed.items()))


def kind_of(kind: pa.DataType, sample: pa.ChunkedArray | None) -> Kind:
    """Returns whether the job's SQL should see a column as text, integers or numbers.

    For a column of a text file, `sample` holds its first values.
    """
    if pa.types.is_integer(kind):
        return "integer"
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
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
    reliable_columns: Collection[str] = (),
) -> DataFrame:
    """Adds the derived columns to `frame`, which must have a PROBLEM column, and filters it by `where`.

    Bad rows pass the filter so that they can be reported, unless `where` reads only `reliable_columns`.
    """
    if not (derive or where):
        return frame
    texts = [field.name for field in frame.schema if isinstance(field.dataType, T.StringType)]
    typed = {x: types[x] for x in mentioned([*derive.values(), where], types) if types[x] != "text" and x in texts}
    aside = {f"_sparkwide_text_{index}": column for index, column in enumerate(typed)}
    order = list(dict.fromkeys([*frame.columns, *derive]))
    if typed:
        casts = {column: _cast(column, kind) for column, kind in typed.items()}
        problem = f"coalesce({PROBLEM}, {', '.join(_problem(column, kind) for column, kind in typed.items())})"
        frame = sql.select(frame, casts | {x: sql.name(aside[x]) for x in aside} | {PROBLEM: problem}, keep=True)
    for column, expression in derive.items():
        with sql.blaming(f"derive.{column}"):
            frame = frame.withColumn(column, F.expr(expression))
    if where:
        # A bad row may fail the condition only because it is bad. Partitions, though, must still be pruned.
        prunes = set(mentioned([where], order)) <= set(reliable_columns)
        with sql.blaming("where"):
            frame = frame.where(F.expr(where) if prunes else F.expr(where) | F.col(PROBLEM).isNotNull())
    original = {column: hidden for hidden, column in aside.items()}
    return sql.select(frame, {column: original.get(column) or sql.name(column) for column in order})


def windowed(expression: str) -> bool:
    """Returns whether the expression uses a window function, so that a row's value depends on other rows."""
    texts = [token.written.lower() for token in tokens_of(expression)]
    return any(pair in ((")", "over"), ("nulls", "over")) for pair in pairwise(texts))


def _cast(column: str, kind: Kind) -> str:
    if kind == "integer":
        return f"try_cast(regexp_replace({sql.name(column)}, '[.]0$', '') AS BIGINT)"
    # Without this check, Java would read 30d and 12F as numbers.
    is_number = f"trim({sql.name(column)}) RLIKE {sql.literal(NUMBER)}"
    return f"if({is_number}, try_cast({sql.name(column)} AS DOUBLE), NULL)"


def _problem(column: str, kind: Kind) -> str:
    value, what = sql.name(column), "whole numbers" if kind == "integer" else "numbers"
    rule = f"which must hold {what} for the job's SQL; if that is wrong, set input.types"
    fault = f"has other text in column {column!r}, {rule}"
    unread = f"{_cast(column, kind)} IS NULL AND lower(trim({value})) NOT IN ({sql.literals(MISSING_MARKS)})"
    return f"if({unread}, {sql.literal(fault)}, NULL)"
