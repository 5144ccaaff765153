"""Completes a request: works out which columns it lacks, and makes them from a bundle's transforms and timelines."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from sparkwide.encodings.encoder import Encoder
from sparkwide.online.aggregate import Aggregate
from sparkwide.online.derive import Expressions
from sparkwide.online.history import History
from sparkwide.online.join import Join
from sparkwide.online.lookup import Lookup
from sparkwide.online.timeline import FOLDER, Timeline
from sparkwide.storage.location import Location
from sparkwide.values.column import Columns

ONLINE: dict[str, type[Expressions | Lookup]] = {
    "derive": Expressions,
    "join": Join,
    "aggregate": Aggregate,
    "history": History,
}
"""The transforms that run without Spark, by kind. A caller must supply the columns of any other."""


class Work(NamedTuple):
    """What it takes to complete rows that have certain columns."""

    read: list[str]
    """The columns to take from the rows. If the rows lack one, nothing can make it."""
    made: dict[int, list[str]]
    """The columns that each step is to make, by the step's index and in order."""


class Completer:
    """Runs the transforms of the encoded data or the bundle in `root`."""

    def __init__(self, encoder: Encoder, root: Location | None) -> None:
        self._root = root
        known = ((index, step) for index, step in enumerate(encoder.transforms) if step.kind in ONLINE and step.makes)
        self.steps = {index: ONLINE[step.kind].model_validate(step.model_dump()) for index, step in known}
        times = [step.timing.column for step in self.steps.values() if isinstance(step, Lookup) and step.timing]
        self.optional = {name.lower() for step in self.steps.values() for name in (*step.makes, *times)}
        """The columns, in lower case, that a row may leave out."""
        self.work = lru_cache(maxsize=256)(self._work)

    @cached_property
    def timelines(self) -> dict[int, Timeline]:
        root, indices = self._root, [index for index, step in self.steps.items() if isinstance(step, Lookup)]
        found = {x: Timeline.find(root / FOLDER / str(x), is_strict=True) for x in indices} if root else {}
        return {index: timeline for index, timeline in found.items() if timeline is not None}

    def complete(self, columns: Columns, work: Work) -> Columns:
        """Returns the columns with those that `work` makes. A supplied column wins, and is hashed if it is private."""
        arrays = dict(columns.arrays)
        columns = columns.copy(arrays)
        for index, step in self.steps.items():
            if isinstance(step, Lookup):
                for name in (name for name in step.hashed if name in columns):
                    columns[name] = arrays[columns.spelled(name)] = step.hashed[name](columns, name)
            if names := work.made.get(index):
                arrays |= (
                    step.look_up(self.timelines[index], columns, names)
                    if isinstance(step, Lookup)
                    else step.evaluate(columns, names)
                )
        return columns

    def _work(self, wanted: Sequence[str], supplied: Collection[str]) -> Work:
        """Plans for the `wanted` columns. `supplied` names, in lower case, the columns that the rows have."""
        needed, made = {name.lower(): name for name in wanted}, dict[int, list[str]]()
        for index, step in reversed(self.steps.items()):
            for name in reversed([*self._offered(index, step)]):
                if name.lower() in needed and name.lower() not in supplied:
                    del needed[name.lower()]
                    made.setdefault(index, []).append(name)
                    time = step.timing.column if isinstance(step, Lookup) and step.timing else None
                    needed |= {x.lower(): x for x in step.reads[name] if x != time or self._has(x, supplied, index)}
        return Work(list(needed.values()), made)

    def _offered(self, index: int, step: Expressions | Lookup) -> Iterable[str]:
        if isinstance(step, Lookup):
            return step.makes if index in self.timelines else ()
        return (name for name in step.makes if name in step.translations)

    def _has(self, column: str, supplied: Collection[str], before: int) -> bool:
        """Returns whether the rows have a column, or all that the steps before this index need to make it."""
        sources = (
            step.reads.get(name, ())
            for index, step in self.steps.items()
            for name in step.makes
            if index <= before and name.lower() == column.lower()
        )
        return column.lower() in supplied or any(all(self._has(x, supplied, before) for x in own) for own in sources)
