"""Defines the transform that runs the job's SQL: the expressions in `[derive]`, and each source's `where`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Self

from sparkwide.encodings.resolve import find_column
from sparkwide.errors import JobError
from sparkwide.online.derive import Expressions
from sparkwide.sources.derive import Kind, mentioned, named, windowed
from sparkwide.sources.source import OpenSource
from sparkwide.transforms.context import Context
from sparkwide.transforms.transform import Request, Transform


class Derive(Expressions, Transform):
    """Adds a column for each expression, and keeps the rows that meet the source's condition.

    Example:
        [derive]
        late = "arr_delay > 15"

    The two run as one step because a condition may use a derived column, and both see text as the same numbers.
    """

    @classmethod
    def of(cls, context: Context) -> Sequence[Self]:
        return [cls(makes=context.job.derive)]

    def fitted(self, source: OpenSource, context: Context) -> Self:
        for column in source.settings.types:
            find_column(column, source.columns, "input.types")
        conditions = [x.where for x in (source.settings, *map(context.job.source_of, ("valid", "test"))) if x]
        types = {x: source.kind_of(x) for x in mentioned([*self.makes.values(), *conditions], source.columns)}
        known = [*types, *self.makes]
        reads = {name: [x for x in mentioned([sql], known) if x != name] for name, sql in self.makes.items()}
        return self.changed(types=types, reads=reads)

    @property
    def expressions(self) -> dict[str, str]:
        return {name: expression for name, expression in self.makes.items() if expression}

    def inputs_of(self, columns: Collection[str]) -> list[str]:
        needed = list(columns)
        for name, expression in reversed(self.expressions.items()):
            needed += mentioned([expression], [*self.types, *self.makes]) * bool(named(needed, [name]))
        return needed[len(columns) :]

    def on_the_log(self, context: Context) -> Self:
        """An expression may hold `${date}`, so the job's text for it replaces the model's."""
        return self.changed(makes={name: context.job.derive.get(name, sql) for name, sql in self.makes.items()})

    def for_training(self, source: OpenSource, request: Request) -> OpenSource:
        if taken := named(source.columns, self.makes):
            raise JobError(f"derive.{taken[0]}: the data already has a column of that name. Choose another.")
        used = mentioned([*self.makes.values(), source.settings.where], source.columns)
        return _with_sql(source, self.expressions, self._types_in(source, used))

    def for_scoring(self, source: OpenSource, request: Request) -> OpenSource:
        where = source.settings.where
        wanted = [*request.columns, *mentioned([where], self.makes)]
        needed = self.needed(source.columns, wanted)
        used = mentioned(needed.values(), self.types)
        types = {find_column(column, source.columns, "The model's [derive]"): self.types[column] for column in used}
        types = self._types_in(source, mentioned([where], source.columns)) | types
        return _with_sql(source, needed, types, None if request.keeps_all else wanted)

    def needed(self, columns: Collection[str], wanted: Collection[str]) -> dict[str, str]:
        """Returns the expressions that rows with these `columns` need for the `wanted` ones.

        A derived label is thus left out. A derived column that the rows already have is kept if it cannot be computed
        from these rows alone.
        """
        have, wanted, needed = set(map(str.lower, columns)), set(map(str.lower, wanted)), dict[str, str]()
        for name, expression in reversed(self.expressions.items()):
            absent = [column for column in mentioned([expression], self.types) if column.lower() not in have]
            if name.lower() not in wanted or (name.lower() in have and (absent or windowed(expression))):
                continue
            if absent:
                raise JobError(
                    f"The rows to score have no column {absent[0]!r}, which derive.{name} needs. Supply either."
                )
            needed = {name: expression} | needed
            wanted |= {column.lower() for column in mentioned([expression], self.makes)}
        return needed

    def _types_in(self, source: OpenSource, columns: Collection[str]) -> dict[str, Kind]:
        return {column: self.types.get(column) or source.kind_of(column) for column in columns}


def _with_sql(
    source: OpenSource, derive: Mapping[str, str], types: Mapping[str, Kind], only: Collection[str] | None = None
) -> OpenSource:
    return replace(source, rows=source.with_sql(derive, types, only), made=source.made | set(derive))
