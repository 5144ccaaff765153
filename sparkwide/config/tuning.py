"""Defines the section that says what `sparkwide tune` searches."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from sparkwide.config.features import MODEL_KEYS
from sparkwide.config.section import Count, Positive, Section

_TUNABLE = re.compile(rf"(model|optimizer|train)\.[\w.]+|features\.\d+\.({'|'.join(sorted(MODEL_KEYS))})(\.\w+)?")
# These keys cannot be tuned, since they would change the rows or what the trials' losses are measured on.
_FIXED = re.compile(
    r"train\.(init_from|cold_start|learn_held_out|window|refit|monitor|valid_batches|valid_batch_size|workers)"
)


class Range(Section):
    """A range in `[tune.space]` stands for the numbers between two ends.

    Only integers are tried if both ends are integers, or if the key takes only integers.
    """

    low: int | float
    """The lowest value to try."""
    high: int | float
    """The highest value to try."""
    log: bool = False
    """Draw the values on a logarithmic scale, which suits a learning rate."""

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @model_validator(mode="after")
    def _ends_fit(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and with log above 0")
        return self


Space = dict[str, Range | Annotated[tuple[Any, ...], Field(min_length=1)]]


class Tune(Section):
    """This section sets up the hyperparameter search of `sparkwide tune`."""

    trials: Count | None = None
    """Stop after this many trials, counting those from earlier runs of the same search.

    If neither this nor `minutes` is set, the search runs 20 trials.
    """
    minutes: Positive | None = None
    """Start no new trial after this many minutes."""
    parallel: Count | None = None
    """The number of trials that run at the same time. The default is as many as the slots, memory and GPUs allow."""
    space: Space = Field(default_factory=dict)
    """The settings to search, which replace the default search space.

    Each dotted key maps to a list of choices or to a range, `{ low, high, log }`.
    """

    @field_validator("space", mode="before")
    @classmethod
    def _dotted(cls, space: Any) -> Any:
        if not isinstance(space, dict):
            return space
        flat = _flat(space)
        for key in (key for key in flat if not _TUNABLE.fullmatch(key) or _FIXED.fullmatch(key)):
            raise ValueError(f"{key} cannot be tuned, since all trials share one set of rows and are judged alike")
        return flat


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Joins nested tables into dotted keys, since TOML reads an unquoted `model.dropout` as nested tables."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_nested = isinstance(value, dict) and not value.keys() & Range.model_fields
        flat |= _flat(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return flat
