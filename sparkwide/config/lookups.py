"""Defines the sections that give a row columns from other rows: joins, aggregates and histories."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from sparkwide.config.section import Count, Many, Positive, Section, Whole
from sparkwide.config.source import Source

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_DURATION = re.compile(rf"([1-9][0-9]*)([{''.join(_SECONDS)}])")


class Join(Source):
    """Each block adds the columns of a side table. It also takes the keys of `[input]` that say what to read."""

    on: Annotated[Many[str], Field(min_length=1)]
    """The columns that both sides have, and that identify one row of the side table."""
    time: str | None = None
    """The side table's column that says from when a row holds.

    Each row then gets the newest version from strictly before its own `input.time`.
    """

    @model_validator(mode="after")
    def _is_a_side_table(self) -> Self:
        if not self.origin:
            raise ValueError("give the side table as a path, a table or sql")
        if keys := self.differing("keys", "max_bad_rows"):
            raise ValueError(f"{keys[0]} does not apply to a join")
        return self


class Aggregate(Section):
    """Each block counts and sums the strictly earlier rows that have the same key. It needs `input.time`.

    Its columns are numeric features, unless `[[features]]` names them.
    """

    by: Annotated[Many[str], Field(min_length=1)]
    """The columns of the key. For `["user", "item"]`, the time since the key's last row is `user_item_since`."""
    windows: Annotated[Many[str | Positive], Field(min_length=1)] = ("1d", "7d")
    """How far back to count, such as `30s`, `15m`, `6h`, `7d` or `4w`, which gives `user_item_count_7d`.

    A plain number is in the unit of `input.time`.
    """
    sum: Many[str] = ()
    """Columns to sum over each window, such as the label `converted`, which gives `user_item_converted_7d`."""

    @model_validator(mode="after")
    def _windows_are_durations(self) -> Self:
        for window in self.windows:
            if isinstance(window, str) and not _DURATION.fullmatch(window):
                raise ValueError(f"the window {window!r} is no duration. Write it like 30s, 15m, 6h, 7d or 4w")
        return self

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it makes: the counts, then each column's sums, then the time since."""
        windows = [x if isinstance(x, str) else f"{x:.15g}" for x in self.windows]
        endings = [f"{figure}_{window}" for figure in ("count", *self.sum) for window in windows]
        return ["_".join([*self.by, ending]) for ending in (*endings, "since")]

    def lengths(self, second: float) -> list[float]:
        """Returns the windows' lengths in a unit of which `second` is one second."""
        return [int(x[:-1]) * _SECONDS[x[-1]] * second if isinstance(x, str) else x for x in self.windows]


class History(Section):
    """This section turns an event log into rows that each carry the same user's strictly earlier events."""

    user: str
    """The column that identifies the user to whom an event belongs."""
    item: str
    """The column of items. The user's earlier items are added as the column `<item>_history`, oldest first."""
    time: str
    """The column of times or numbers by which events are ordered."""
    attributes: Many[str] = ()
    """Columns that describe the item, such as its category. Each gets a `<column>_history` too."""
    max_length: Count = 50
    """How many earlier events a history holds at most. The newest are kept."""
    min_length: Whole = 0
    """An event makes a row only if at least this many earlier events are in its history."""
    negatives: Whole = 0
    """How many negative rows to add for each event, each with a random other item.

    The label column is then created, with 1 for real events and 0 for the added rows.
    """
