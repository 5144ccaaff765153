"""What `sparkwide tune` searches."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from sparkwide.config.features import MODEL_KEYS
from sparkwide.config.section import Count, Positive, Section

_TUNABLE = re.compile(rf"(model|optimizer|train)\.[\w.]+|features\.\d+\.({'|'.join(sorted(MODEL_KEYS))})(\.\w+)?")
# These would change the rows, or what the trials' losses are measured on.
_FIXED = re.compile(r"train\.(init_from|cold_start|learn_held_out|monitor|valid_batches|valid_batch_size|workers)")


class Range(Section):
    """In `[tune.space]`: numbers between two ends. They are whole if both ends are, or the key must be."""

    low: int | float
    """The least."""
    high: int | float
    """The greatest."""
    log: bool = False
    """Draw evenly among the logarithms, as suits a rate."""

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
    """The search of `sparkwide tune`."""

    trials: Count | None = None
    """End after this many, with those of earlier calls. 20 if there is no `minutes` either."""
    minutes: Positive | None = None
    """Start no trial after this long."""
    parallel: Count | None = None
    """Trials at a time. As many as Spark has room for if absent."""
    space: Space = Field(default_factory=dict)
    """In place of the default space: by dotted key, a list of choices or `{ low, high, log }`."""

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
    """TOML reads an unquoted `model.dropout` as nested tables."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_nested = isinstance(value, dict) and not value.keys() & Range.model_fields
        flat |= _flat(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return flat
