"""Builds up a frame's expressions, working out each intermediate value once, together with checks on rows."""

import re

from pyspark.sql import DataFrame
from pyspark.sql.types import DataType

from sparkwide.formats import PROBLEM
from sparkwide.spark import sql

_PREFIX = "_sparkwide_value_"


class Projection:
    def __init__(self, frame: DataFrame) -> None:
        self._frame = frame
        self._types = {field.name: field.dataType for field in frame.schema}
        self._names: dict[str, str] = {}
        self._depths: dict[str, int] = {}
        self._checks: dict[str, str] = {}

    def type_of(self, column: str) -> DataType:
        return self._types[column]

    def let(self, expression: str) -> str:
        """A name for the expression, which later ones may use."""
        if expression not in self._names:
            self._names[expression] = name = f"{_PREFIX}{len(self._names)}"
            used = [self._depths.get(other, 0) for other in re.findall(rf"{_PREFIX}\d+", expression)]
            self._depths[name] = 1 + max(used, default=0)
        return self._names[expression]

    def check(self, wrong: str, column: str, rule: str, value: str | None = None) -> None:
        """Marks the rows where `wrong` holds. The message shows `value`, by default the column's own."""
        shown = f"coalesce(concat(chr(39), left(CAST({value or sql.name(column)} AS STRING), 80), chr(39)), 'nothing')"
        self._checks[wrong] = f"concat('has ', {shown}, {sql.literal(f' in column {column!r}, {rule}')})"

    @property
    def problem(self) -> str:
        """What is wrong with the row, or null. It reads on from "row 17"."""
        earlier = PROBLEM if PROBLEM in self._types else "CAST(NULL AS STRING)"
        cases = " ".join(f"WHEN {wrong} THEN {message}" for wrong, message in self._checks.items())
        return f"coalesce({earlier}, CASE {cases} END)" if cases else earlier

    def select(self, columns: dict[str, str], *, keep: bool = False) -> DataFrame:
        frame = self._frame
        for depth in sorted(set(self._depths.values())):
            level = [f"{text} AS {name}" for text, name in self._names.items() if self._depths[name] == depth]
            frame = frame.selectExpr("*", *level)
        return sql.select(frame, columns, keep=keep).drop(*self._depths)
