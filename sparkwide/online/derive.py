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

_PLAIN_TYPES = {
    pa.string(): "VARCHAR",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.timestamp("us"): "TIMESTAMP",
    pa.timestamp("us", "UTC"): "TIMESTAMPTZ",
}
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
        duckdb, database = _duckdb(), _database(self.zone)
        try:
            # Python gets no time zones back from DuckDB.
            if len(columns) == 1 and _are_plain(rows) and not any("ZONE" in self.sql_types[name] for name in made):
                found = [pa.array([value]) for value in database.of_one_row(steps, rows)[len(read) :]]
            else:
                table = database.connection.from_arrow(pa.table(rows | {"c": pa.nulls(len(columns))})).project(steps)
                found = [column.combine_chunks() for column in table.to_arrow_table().columns[len(read) :]]
        except duckdb.Error as error:  # The rest of its message may quote a private value.
            cause = str(error).partition(":")[0]
            raise DataError(f"[derive] failed on a row ({cause}). Check the columns that it reads.") from None
        return dict(zip(made, found, strict=True))


def sql_type(values: pa.Array) -> str:
    return str(_database("UTC").connection.from_arrow(pa.table({"c": values})).types[0])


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


class _Database:
    """A connection that can reach no file, network or extension, and starts no thread."""

    def __init__(self, zone: str) -> None:
        closed = ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions")
        self.connection = _duckdb().connect(config={"threads": 1} | dict.fromkeys(closed, False))
        self.connection.execute("SET TimeZone = ?", [zone]).execute("SET lock_configuration = true")
        self._prepared: dict[str, str] = {}

    def of_one_row(self, expressions: str, row: Mapping[str, pa.Array]) -> tuple[Any, ...]:
        """Runs a prepared statement, which takes a tenth of the time that planning a query does.

        Only EXECUTE reuses the plan, and it takes no parameters, so each value goes in as a quoted text.
        """
        given = [
            f"${place + 1}::VARCHAR::{_PLAIN_TYPES[x.type]} AS {name}" for place, (name, x) in enumerate(row.items())
        ]
        query = f"SELECT {expressions} FROM (SELECT {', '.join(given)})"
        if query not in self._prepared:
            self.connection.execute(f"PREPARE {(name := f'row{len(self._prepared)}')} AS {query}")
            self._prepared[query] = name
        values = (
            "NULL" if (x := own[0].as_py()) is None else "'" + str(x).replace("'", "''") + "'" for own in row.values()
        )
        return tuple(self.connection.execute(f"EXECUTE {self._prepared[query]}({', '.join(values)})").fetchall()[0])


def _are_plain(row: Mapping[str, pa.Array]) -> bool:
    return bool(row) and all(x.type in _PLAIN_TYPES and "\0" not in str(x[0].as_py()) for x in row.values())


def _database(zone: str) -> _Database:
    """Returns this thread's database. A forked process gets a new one."""
    own = vars(_OF_THREAD)
    if (key := f"{os.getpid()} {zone}") not in own:
        own[key] = _Database(zone)
    database: _Database = own[key]
    return database


@cache
def _duckdb() -> Any:
    try:
        import duckdb
    except ImportError:
        raise JobError("This model has [derive], so install duckdb, or supply the derived columns yourself.") from None
    return duckdb
