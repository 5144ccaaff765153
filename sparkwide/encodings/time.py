"""Encodes a time as its parts, such as the hour and the day of the week."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Feature
from sparkwide.encodings.spec import FeatureSpec, Meaning
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.values.column import Column
from sparkwide.values.times import layout_pattern

_PARTS = {
    "minute": (pc.minute, 60),
    "hour": (pc.hour, 24),
    "dayofweek": (pc.day_of_week, 7),
    "day": (pc.day, 32),
    "week": (pc.iso_week, 54),
    "month": (pc.month, 13),
    "quarter": (pc.quarter, 5),
    "dayofyear": (pc.day_of_year, 367),
}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Time(FeatureSpec):
    """Uses one part of a time as its id. Each of a block's `parts` becomes a feature named `column.part`.

    Example:
        [[features]]
        columns = ["clicked_at"]
        encoding = "time"
        parts = ["hour", "dayofweek"]
        timezone = "Europe/Berlin"

    Parts that count from 1 leave id 0 unused. Monday is 0, and weeks are numbered as in ISO 8601.
    """

    IN_CROSSES = True

    part: str = ""
    timezone: str = "UTC"
    time_format: str | None = None
    unit: str | None = None

    @classmethod
    def of(cls, block: Feature, **identity: Any) -> list[Self]:
        if block.time_format:
            layout_pattern(block.time_format)
        (whole,) = super().of(block, **identity)
        return [whole.changed(name=f"{whole.name}.{part}", part=part, buckets=_PARTS[part][1]) for part in block.parts]

    def token(self, column: Column) -> pa.Array:
        return _PARTS[self.part][0](column.times(self.time_format, self.unit, self.timezone))

    @property
    def follows_the_calendar(self) -> bool:
        return self.part not in ("minute", "hour")

    def meanings(self, ids: Collection[int], vocabularies: Vocabularies) -> Mapping[int, Meaning]:
        return {id_: str(id_) for id_ in ids if id_ < self.buckets}

    def spelled(self, token: str) -> str:
        return _WEEKDAYS[int(token)] if self.part == "dayofweek" else token
