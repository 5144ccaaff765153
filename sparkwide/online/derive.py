"""Evaluates the expressions of `[derive]` without Spark. sqlglot translates them in training, and DuckDB runs them."""

import os
import threading
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import pyarrow as pa
from pydantic import Field

from sparkwide.encodings.step import Step
from sparkwide.errors import DataError, JobError
from sparkwide.values.column import Column, Columns

_OF_THREAD = threading.local()


class Expressions(Step):
    """Adds a column for each expression that gave Spark's values when it was tried on training rows."""

    kind: str = "derive"
    translations: dict[str, str] = Field(default_factory=dict)
    """The expressions in DuckDB's SQL, by the column that each makes. The caller must supply any other column."""
    sql_types: dict[str, str] = Field(default_factory=dict)
    """The type in which Spark saw each column that they read, by DuckDB's name for it."""
    zone: str = "UTC"
    """The time zone of the Spark session."""

    def evaluate(self, columns: Columns, names: Collection[str]) -> dict[str, pa.Array]:
        """Returns the columns called `names`. An expression may read those before it."""
        made = [name for name in self.makes if name in names]
        read = [x for x in dict.fromkeys(x for name in made for x in self.reads[name]) if x not in made]
        rows = {f"c{place}": _as(columns[x], self.sql_types[x]) for place, x in enumerate(read)}
        casts = [f"CAST(c{place} AS {self.sql_types[x]}) AS {quoted(x)}" for place, x in enumerate(read)]
        steps = ", ".join([*casts, *(f"{self.translations[name]} AS {quoted(name)}" for name in made)])
        found = run(steps, rows or {"c": pa.nulls(len(columns))}, self.zone)
        return {name: found[len(read) + place].combine_chunks() for place, name in enumerate(made)}


def run(expressions: str, rows: Mapping[str, pa.Array], zone: str) -> pa.Table:
    """Returns what a list of expressions gives for these rows."""
    duckdb, database = _duckdb(), _connection(zone)
    try:
        return database.from_arrow(pa.table(rows)).project(expressions).to_arrow_table()
    except duckdb.Error as error:  # The rest of its message may quote a private value.
        raise DataError(
            f"[derive] failed on a row ({str(error).partition(':')[0]}). Check the columns it reads."
        ) from None


def sql_type(values: pa.Array) -> str:
    return str(_connection("UTC").from_arrow(pa.table({"c": values})).types[0])


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _as(column: Column, kind: str) -> pa.Array:
    """Returns the values in a form that casts to an SQL type, however the caller's library has typed them."""
    if kind.endswith(("]", ")")) and not kind.startswith("DECIMAL"):
        return column.values
    if kind == "VARCHAR":
        return column.values if pa.types.is_string(column.values.type) else column.texts()
    if kind.startswith(("DATE", "TIMESTAMP")):
        return column.times().cast(pa.timestamp("us", "UTC" if kind.endswith("ZONE") else None))
    if kind.endswith(("INT", "INTEGER")):
        return column.whole_numbers()
    return column.values if kind == "BLOB" else column.numbers()


def _connection(zone: str) -> Any:
    """Returns this thread's database, which can reach no file, network or extension, and starts no thread."""
    connections = vars(_OF_THREAD)
    if (key := f"{os.getpid()} {zone}") not in connections:
        closed = ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions")
        connections[key] = _duckdb().connect(config={"threads": 1} | dict.fromkeys(closed, False))
        connections[key].execute("SET TimeZone = ?", [zone]).execute("SET lock_configuration = true")
    return connections[key]


@cache
def _duckdb() -> Any:
    try:
        import duckdb
    except ImportError:
        raise JobError("This model has [derive], so install duckdb, or supply the derived columns yourself.") from None
    return duckdb
