"""Finds the files and row groups in which a SQL condition may hold, so that the others can be skipped.

Spark evaluates the condition, so it means exactly what it does in Spark. A conjunct is one operand of its outer AND.
"""

import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.spark import session, sql
from sparkwide.spark.arrow import spark_schema
from sparkwide.spark.tokens import tokens_of
from sparkwide.values.numbers import without_missing_marks

Bounds = tuple[Any, Any]
"""The minimum and the maximum of a column. Either is None if it is unknown."""

_PIECE = "_sparkwide_piece"
_OPERATORS = {"<", "<=", ">", ">=", "=", "==", "between", "in"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NO_OPERAND = re.compile(r"(?i)[<>=!]+|or|is|not|in|between|[ri]?like|regexp")
_LITERAL = r"'[^'\\]*'|-?[0-9]+"
_NO_NUMBER = re.compile(r"(?i)'(?!\s*[+-]?([0-9.]*(e[+-]?[0-9]+)?[df]?|inf|infinity|nan)\s*')[^'\\]*'")


def by_values(spark: SparkSession, condition: str, partitions: pa.Table) -> list[int]:
    """Returns the indices of the rows of `partitions` that meet every conjunct that reads only partition columns."""
    names = {name.lower() for name in partitions.column_names}
    conjuncts = ["".join(terms) for terms in _conjuncts(condition)]
    conjuncts = [text for text in conjuncts if names & _names(text)]
    if not conjuncts:
        return list(range(len(partitions)))
    # The job's SQL may see a text column as numbers, so a file is dropped only if it fails both as text and as numbers.
    numeric = pa.table([_as_numbers(column) for column in partitions.columns], partitions.column_names)
    readings = [partitions] if numeric.schema == partitions.schema else [partitions, numeric]
    if len(readings) > 1:
        changed = {a.name.lower() for a, b in zip(partitions.schema, numeric.schema, strict=True) if a != b}
        conjuncts = [text for text in conjuncts if len(changed & _names(text)) < 2]
    frames = [_frame(spark, table) for table in readings]
    kept = set(range(len(partitions)))
    for conjunct in conjuncts:
        if verdicts := [found for frame in frames if (found := _meeting(frame, conjunct)) is not None]:
            kept &= set().union(*verdicts)
    return sorted(kept)


def by_bounds(
    spark: SparkSession, condition: str, schema: pa.Schema, bounds_of: Callable[[pa.Field], Sequence[Bounds]]
) -> list[int] | None:
    """Returns the indices of the pieces whose bounds allow every conjunct that compares a column with constants.

    Returns None if there is no such conjunct.
    """
    fields = {field.name.lower(): field for field in schema}
    kept: set[int] | None = None
    for terms in _conjuncts(condition):
        if comparison := _comparison([term for term in terms if term.strip()], fields):
            field, test = comparison
            low, high = (pa.array(values, field.type) for values in zip(*bounds_of(field), strict=True))
            frame = _frame(spark, pa.table({"_sparkwide_low": low, "_sparkwide_high": high}))
            if (found := _meeting(frame, test)) is not None:
                kept = found if kept is None else kept & found
    return None if kept is None else sorted(kept)


def _conjuncts(condition: str) -> Iterator[list[str]]:
    """Yields the terms of each operand of the outermost AND. Anything in brackets, or in a CASE, is one term."""
    tokens = tokens_of(condition)
    texts = [token.written.lower() for token in tokens]
    if not tokens or ("case" in texts and texts.count("case") != texts.count("end")):
        return  # One of those words is a column's name, so it is not clear where a CASE ends.
    closing = (")", "]", "end") if "case" in texts else (")", "]")
    terms: list[str] = []
    depth = 0
    for token, text in zip(tokens, texts, strict=True):
        if depth > 0:
            terms[-1] += token.space_before + token.written
        else:
            terms += filter(None, [token.space_before, token.written])
        depth += (text in ("(", "[", "case")) - (text in closing)
    if any(term.lower() == "or" for term in terms):
        yield terms
        return
    conjuncts: list[list[str]] = [[]]
    in_between = False
    for term in terms:
        if term.lower() == "and" and not in_between:
            conjuncts.append([])
        else:
            conjuncts[-1].append(term)
            in_between = term.lower() == "between" or (in_between and term.lower() != "and")
    for conjunct in conjuncts:
        text = "".join(conjunct).strip()
        yield from _conjuncts(text[1:-1]) if text in conjunct and text.startswith("(") else [conjunct]


def _comparison(terms: list[str], fields: Mapping[str, pa.Field]) -> tuple[pa.Field, str] | None:
    """Returns the column that a conjunct compares and the SQL test for its bounds, or None for any other conjunct.

    This does not check that the operands are constants. If they are not, that shows when Spark tries the test.
    """
    if len(terms) < 3:
        return None
    if _column(terms[0]) not in fields and terms[-2] in _OPERATORS:
        terms = [terms[-1], _MIRRORED.get(terms[-2], terms[-2]), *terms[:-2]]
    field, operator, rest = fields.get(_column(terms[0])), terms[1].lower(), terms[2:]
    if not field or operator not in _OPERATORS or any(map(_NO_OPERAND.fullmatch, rest)):
        return None
    if operator == "in":
        listed = re.fullmatch(rf"\(\s*(?:(?:{_LITERAL})\s*(?:,\s*|\)$))+", "".join(rest))
        operands = re.findall(_LITERAL, listed[0]) if listed else []
    else:
        operands = [" ".join(run) for is_and, run in groupby(rest, lambda term: term.lower() == "and") if not is_and]
    if pa.types.is_string(field.type):  # The bounds are in text order, but the job's SQL may see numbers.
        is_ordered = all(map(_NO_NUMBER.fullmatch, operands))
    else:
        is_ordered = pa.types.is_primitive(field.type) or pa.types.is_decimal(field.type)
    if not (operands and is_ordered):
        return None

    def bound(side: str, sign: str, operand: str) -> str:
        return f"(_sparkwide_{side} IS NULL OR _sparkwide_{side} {sign} ({operand}))"

    if operator[0] in "<>":
        return field, bound("low" if operator[0] == "<" else "high", operator, operands[0])
    ranges = [(operands[0], operands[-1])] if operator == "between" else zip(operands, operands, strict=True)
    return field, sql.any_of(f"{bound('high', '>=', low)} AND {bound('low', '<=', high)}" for low, high in ranges)


def _names(text: str) -> set[str | None]:
    return {token.name for token in tokens_of(text)}


def _column(term: str) -> str:
    """Returns the name in lower case if the term is just one name, and otherwise an empty string."""
    first, *others = tokens_of(term)
    return "" if others else first.name or ""


def _as_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    for kind in (pa.int64(), pa.float64()) if pa.types.is_string(column.type) else ():
        with suppress(pa.ArrowInvalid):
            return without_missing_marks(column).cast(kind)
    return column


def _frame(spark: SparkSession, table: pa.Table) -> DataFrame:
    """Returns a small table as a DataFrame with numbered rows.

    The values are sent as text, so that no session setting can change how they are read.
    """
    texts = json.dumps(list(zip(*(column.cast(pa.string()).to_pylist() for column in table.columns), strict=True)))
    rows = spark.range(0, 1, 1, 1).select(F.posexplode(F.from_json(F.lit(texts), "array<array<string>>")))
    types = spark_schema(table.schema)
    columns = {field.name: f"CAST(col[{n}] AS {field.dataType.simpleString()})" for n, field in enumerate(types)}
    return sql.select(rows, {_PIECE: "pos"} | columns)


def _meeting(frame: DataFrame, condition: str) -> set[int] | None:
    """Returns the numbers of the rows that meet the condition.

    Returns None if the condition needs other columns, fails, or is not deterministic.
    """
    if session.is_remote(frame.sparkSession):  # Spark Connect cannot say whether a query is deterministic.
        return None
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)  # PySpark logs every failed query, but here a failure is harmless.
    try:
        verdicts = frame.selectExpr(_PIECE, f"IF({condition}, true, false)")
        is_sure = verdicts._jdf.queryExecution().analyzed().deterministic()
        return {piece for piece, meets in verdicts.collect() if meets} if is_sure else None
    except (PySparkException, Py4JJavaError):
        return None
    finally:
        logging.disable(level)
