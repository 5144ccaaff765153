"""Builds up a frame's expressions, working out each intermediate value once, together with checks on rows.

Spark copies a wide row between one `select` and the next, and copying its text costs as much as parsing it.
So every expression goes into the earliest `select` that has its inputs, and raw text is dropped soon after.
"""

import re
from collections.abc import Callable

from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, StringType

from sparkwide.sources.formats import PROBLEM
from sparkwide.spark import sql

_PREFIX = "_sparkwide_value_"


class Projection:
    def __init__(self, frame: DataFrame) -> None:
        self.frame = frame
        self._types = {field.name: field.dataType for field in frame.schema}
        self._values = {column: sql.name(column) for column in self._types}
        self._names: dict[str, str] = {}
        self._depths: dict[str, int] = {}
        self._checks: dict[str, str] = {}

    def value_of(self, column: str) -> str:
        return self._values[column]

    def type_of(self, column: str) -> DataType:
        return self._types[column]

    def read_as(self, column: str, value: str, kind: DataType | None = None) -> None:
        """From here on, expressions see `value`, by default text, in place of the column. The frame keeps its own."""
        self._values[column], self._types[column] = value, kind or StringType()

    def let(self, expression: str) -> str:
        """A name for the expression, which later ones may use."""
        if expression in self._depths:
            return expression
        if expression not in self._names:
            self._names[expression] = name = f"{_PREFIX}{len(self._names)}"
            used = [self._depths.get(other, 0) for other in re.findall(rf"{_PREFIX}\d+", expression)]
            self._depths[name] = 1 + max(used, default=0)
        return self._names[expression]

    def check(self, wrong: str, column: str, rule: str, value: str | None = None) -> None:
        """Marks the rows where `wrong` holds. The message shows `value`, by default the column's own."""
        shown = f"left(CAST({value or self.value_of(column)} AS STRING), 80)"
        quoted = f"coalesce(concat(chr(39), {shown}, chr(39)), 'nothing')"
        self._checks[wrong] = f"concat('has ', {quoted}, {sql.literal(f' in column {column!r}, {rule}')})"

    def problem(self, *, explained: bool = True, reaction: Callable[[str], str] = str) -> str:
        """What is wrong with the row, or null. It reads on from "row 17", and is cheaper if not `explained`.

        `reaction` is given the SQL of a message, and may put something else in its place.
        """
        found = self._checks if explained or not self._checks else {sql.any_of(self._checks): "'is bad'"}
        if PROBLEM in self._types:
            earlier = self.let(PROBLEM)
            found = {f"{earlier} IS NOT NULL": earlier} | found
        cases = " ".join(f"WHEN {wrong} THEN {reaction(message)}" for wrong, message in found.items())
        return self.let(f"CASE {cases} END" if cases else "CAST(NULL AS STRING)")

    def select(self, columns: dict[str, str], *, keep: bool = False) -> DataFrame:
        frame, columns = self.frame, {column: self.let(expression) for column, expression in columns.items()}
        for depth in sorted(set(self._depths.values())):
            level = [f"{text} AS {name}" for text, name in self._names.items() if self._depths[name] == depth]
            frame = frame.selectExpr("*", *level)
        selected = sql.select(frame, columns, keep=keep)
        return selected.drop(*self._depths) if keep else selected
