"""Pieces of Spark SQL. Expressions are built as text, which costs one call to the JVM in place of thousands."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, IllegalArgumentException, ParseException
from pyspark.sql import DataFrame, Observation
from pyspark.sql.pandas.types import to_arrow_schema

from sparkwide.config.variables import escape_sql
from sparkwide.errors import JobError


def name(column: str) -> str:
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
    """Never null. Unlike a chain of ORs it is flat, however many conditions there are."""
    return f"greatest(false, {', '.join(conditions)})"


def select(frame: DataFrame, columns: Mapping[str, str], *, keep: bool = False) -> DataFrame:
    """Selects each expression under its name; with `keep`, beside the columns that it does not replace."""
    replaced = {column.lower() for column in columns}
    kept = [name(column) for column in frame.columns if keep and column.lower() not in replaced]
    return frame.selectExpr(*kept, *(f"{sql} AS {name(column)}" for column, sql in columns.items()))


def collect_arrow(frame: DataFrame) -> pa.Table:
    """For a frame whose size is bounded."""
    if hasattr(frame, "toArrow"):
        return frame.toArrow()
    batches = cast(Any, frame)._collect_as_arrow()  # Spark 3.5
    return pa.Table.from_batches(batches) if batches else to_arrow_schema(frame.schema).empty_table()


def observed(observation: Observation) -> dict[str, Any]:
    """Empty where Spark saw that there were no rows, and dropped the observation from its plan."""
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
    """A Spark error without its query plan, error class and stack."""
    return re.sub(r"^\[[\w.]+\] | SQLSTATE.*", "", message.strip().splitlines()[0]).rstrip(";")
