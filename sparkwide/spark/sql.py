"""Builds pieces of Spark SQL. Expressions are built as text, which costs one call to the JVM instead of thousands."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, IllegalArgumentException, ParseException
from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema

from sparkwide.config.variables import escape_sql
from sparkwide.errors import JobError


def name(column: str) -> str:
    """Quotes a column's name for use in SQL."""
    return "`" + column.replace("`", "``") + "`"


def table_name(table: str) -> str:
    """Quotes each part of `catalog.database.table`. A part may come in backticks already."""
    parts = re.findall(r"`((?:[^`]|``)*)`|([^.]+)", table)
    return ".".join(name(quoted.replace("``", "`") or bare) for quoted, bare in parts)


def literal(text: str) -> str:
    return f"'{escape_sql(text)}'"


def literals(texts: Iterable[str]) -> str:
    return ", ".join(map(literal, texts))


def struct(columns: Iterable[str]) -> str:
    return f"struct({', '.join(map(name, columns))})"


def any_of(conditions: Iterable[str]) -> str:
    """Returns SQL that is true if any condition is, and never null. Unlike a long chain of ORs, it is not nested."""
    return f"greatest(false, {', '.join(conditions)})"


def select(frame: DataFrame, columns: Mapping[str, str], *, keep: bool = False) -> DataFrame:
    """Selects each expression under its name. With `keep`, the columns that are not replaced are kept too."""
    replaced = {column.lower() for column in columns}
    kept = [name(column) for column in frame.columns if keep and column.lower() not in replaced]
    return frame.selectExpr(*kept, *(f"{sql} AS {name(column)}" for column, sql in columns.items()))


def aliased(**expressions: str) -> list[Column]:
    return [F.expr(expression).alias(alias) for alias, expression in expressions.items()]


def collect_arrow(frame: DataFrame) -> pa.Table:
    """Collects a DataFrame on the driver as an Arrow table. Use it only for one whose size is bounded."""
    if hasattr(frame, "toArrow"):
        return frame.toArrow()
    batches = cast(Any, frame)._collect_as_arrow()  # Spark 3.5 has no `toArrow`.
    return pa.Table.from_batches(batches) if batches else to_arrow_schema(frame.schema).empty_table()


def observed(observation: Observation) -> dict[str, Any]:
    """Returns an observation's metrics, or {} if Spark saw that there were no rows and dropped it from the plan."""
    try:
        return observation.get
    except Py4JJavaError:
        return {}


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Reports Spark's complaint about a user's SQL or table as a mistake in the job's `key`."""
    try:
        yield
    except (AnalysisException, IllegalArgumentException, ParseException) as error:
        raise JobError(f"{key}: {first_sentence(str(error))}") from None


def first_sentence(message: str) -> str:
    """Returns the message of a Spark error without its query plan, error class and stack trace."""
    return re.sub(r"^\[[\w.]+\] | SQLSTATE.*", "", message.strip().splitlines()[0]).rstrip(";")
