"""How rows are divided and sampled."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from sparkwide.config.section import Many, Section, Share
from sparkwide.config.source import Source


class Split(Section):
    """How rows are divided into train, valid and test."""

    by: Literal["hash", "time", "files"] = "hash"
    """By a hash of `key`, by the time in `column`, or by giving each split its own rows."""
    key: Many[str] = ()
    """Rows that agree in these columns stay together. If absent, the rows of a `label.group` do, or else copies."""
    column: str | None = None
    """By time: a column of times or numbers."""
    time_format: str | None = None
    """By time: the layout of text that is not ISO 8601, in %Y %y %m %b %d %H %I %p %M %S."""
    valid: int | float | str | Source = 0.1
    """A fraction. By time, also where the period starts. By files, also a path or a table of `[input]` keys."""
    test: int | float | str | Source = 0.1
    """As `valid`."""

    @field_validator("valid", "test", mode="before")
    @classmethod
    def _plain(cls, value: Any) -> Any:
        if isinstance(value, dict):  # validated here, so that a mistake is not reported once for each type
            return Source.model_validate(value)
        if isinstance(value, list):
            return Source(path=tuple(value))
        return value.isoformat() if isinstance(value, date) else value

    def fraction(self, split: str) -> float | None:
        value = getattr(self, split)
        return float(value) if isinstance(value, int | float) and 0 <= value < 1 else None

    @model_validator(mode="after")
    def _parts_fit_the_method(self) -> Self:
        if (self.by == "time") != (self.column is not None):
            raise ValueError('by = "time" and column go together')
        allowed: Any = {"hash": (), "time": int | float | str, "files": str | Source}[self.by]
        for split in ("valid", "test"):
            if self.fraction(split) is None and not isinstance(getattr(self, split), allowed):
                raise ValueError(
                    f'{split} = {getattr(self, split)!r} does not suit by = "{self.by}". Give a fraction '
                    'below 1, a start with by = "time", or a path with by = "files"'
                )
        if sum(self.fraction(split) or 0 for split in ("valid", "test")) >= 1:
            raise ValueError("valid and test leave no rows for training. Make their sum less than 1")
        return self


class Sample(Section):
    """Fractions of the rows to keep. The rest are counted as dropped."""

    train: Share = 1.0
    """Of the training split."""
    valid: Share = 1.0
    """Of the validation split."""
    test: Share = 1.0
    """Of the test split."""
    negatives: Share = 1.0
    """Of the training split's negatives. Predictions are corrected for it."""
    source_negatives: Share = 1.0
    """The fraction of negatives that the source itself kept. Predictions and metrics are corrected for it."""
