"""Translates `[derive]` for `predict`, and keeps only the expressions that give Spark's values on real rows."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from sparkwide.errors import SparkwideError
from sparkwide.online.derive import sql_type
from sparkwide.progress import log
from sparkwide.sources.derive import named, windowed
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.rows import Rows, columns_of
from sparkwide.spark import sql
from sparkwide.transforms.derive import Derive
from sparkwide.values.types import plain

_CHECKED_ROWS = 20_000
# DuckDB lacks these functions, and sqlglot does not rewrite them.
_LACKING = {"log1p": "CASE WHEN :x > -1 THEN ln(1 + :x) END", "expm1": "(exp(:x) - 1)"}
_NUMBERS = {"integer": "BIGINT", "number": "DOUBLE"}


def translated(step: Derive, rows: Rows, needed: Collection[str]) -> Derive:
    """Returns the step with translations of the `needed` columns. `rows` are training rows, after the step."""
    if not (names := named(needed, step.makes)):
        return step
    read = list(dict.fromkeys([*names, *(column for name in names for column in step.reads[name])]))
    sample = sql.collect_arrow(
        rows.frame.where(f"{PROBLEM} IS NULL").selectExpr(*map(sql.name, read)).limit(_CHECKED_ROWS)
    )
    batch = pa.record_batch({name: plain(sample[name].combine_chunks()) for name in read})
    types = {name: sql_type(batch[name]) for name in read}
    # Spark's SQL saw a text column of numbers as numbers.
    types |= {x: _NUMBERS.get(step.types.get(x, ""), "VARCHAR") for x in read if types[x] == "VARCHAR"}
    step = step.changed(sql_types=types, zone=rows.frame.sparkSession.conf.get("spark.sql.session.timeZone"))
    translations: dict[str, str] = {}
    for name in names:
        found = _in_duckdb(step.expressions[name])
        trial = step.changed(translations={name: f"CAST({found} AS {types[name]})"})
        if found and _agrees(trial, name, batch):
            translations |= trial.translations
        else:
            log.warning("derive.%s cannot be computed without Spark, so `predict` must be given that column.", name)
    return step.changed(translations=translations)


def _in_duckdb(expression: str) -> str | None:
    from sqlglot import ErrorLevel, exp, parse_one
    from sqlglot.errors import SqlglotError

    try:
        tree = parse_one(expression, read="spark")
        if windowed(expression) or tree.find(exp.Query):
            return None
        for column in tree.find_all(exp.Column):  # DuckDB reserves words that Spark takes for names.
            for part in column.parts:
                part.set("quoted", True)
        tree = exp.Paren(this=tree)  # Only a node that has a parent can be replaced.
        for call in reversed(list(tree.find_all(exp.Anonymous))):
            if formula := _LACKING.get(call.name.lower()):
                call.replace(exp.replace_placeholders(parse_one(formula), x=exp.paren(call.expressions[0])))
        return tree.sql("duckdb", unsupported_level=ErrorLevel.RAISE, comments=False)
    except SqlglotError:
        return None


def _agrees(step: Derive, name: str, batch: pa.RecordBatch) -> bool:
    columns, wanted = columns_of(batch), batch[name]
    try:
        found = step.evaluate(columns, [name])[name].cast(wanted.type)
    except (SparkwideError, pa.ArrowException):
        return False
    if columns.checks.problems or not pa.types.is_floating(wanted.type):
        return not columns.checks.problems and bool(found.equals(wanted))
    tolerance = 1e-9 if wanted.type == pa.float64() else 1e-6
    ours, theirs = (values.to_numpy(zero_copy_only=False) for values in (found, wanted))
    return bool(np.allclose(ours, theirs, tolerance, 1e-12, equal_nan=True))
