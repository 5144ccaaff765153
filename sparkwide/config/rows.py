"""Defines the sections that say how rows are split and sampled."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from sparkwide.config.section import Many, Section, Share
from sparkwide.config.source import Source


class Split(Section):
    """This section divides the rows into the training, validation and test splits."""

    by: Literal["hash", "time", "files"] = "hash"
    """How rows are assigned to splits.

    `hash` draws them by a hash of `key` or of the row, `time` holds out the newest by `column`, and `files` reads the
    held-out splits from separate sources. Under `[history]`, the default is by its time.
    """
    key: Many[str] = ()
    """Rows with the same values in these columns stay in the same split.

    By default the rows of each `label.group` stay together, or, if there is no group, rows that are copies of each
    other.
    """
    column: str | None = None
    """For a split by time, the column of times or numbers that orders the rows."""
    time_format: str | None = None
    """For a split by time, the format of times that are not ISO 8601 text.

    It may use %Y %y %m %b %d %H %I %p %M %S.
    """
    valid: int | float | str | Source = 0.1
    """The fraction of the rows that go to the validation split.

    In a split by time, it may instead be the time at which the validation period starts. In a split by files, it may be
    a path, or a TOML table with the keys of `[input]`.
    """
    test: int | float | str | Source = 0.1
    """The fraction of the rows that go to the test split.

    In a split by time, it may instead be the time at which the test period starts. In a split by files, it may be a
    path, or a TOML table with the keys of `[input]`.
    """

    @field_validator("valid", "test", mode="before")
    @classmethod
    def _plain(cls, value: Any) -> Any:
        if isinstance(value, dict):  # Validating here reports a mistake once, and not once for each type.
            return Source.model_validate(value)
        if isinstance(value, list):
            return Source(path=tuple(value))
        return value.isoformat() if isinstance(value, date) else value

    def fraction(self, split: str) -> float | None:
        """Returns the fraction of the rows that `split` takes, or None if it is given as a start or a source."""
        value = getattr(self, split)
        return float(value) if isinstance(value, int | float) and 0 <= value < 1 else None

    def over(self, proposed: dict[str, Any]) -> dict[str, Any]:
        """Returns the keys that this split was given. If they are only its fractions, they amend the proposed keys."""
        given = self.model_dump(mode="json", exclude_unset=True)
        return given if given.keys() & {"by", "column", "key"} else proposed | given

    def holding_nothing_out(self) -> Self:
        """Returns a split that trains on every row. Rows keep their order in time, if they have one."""
        return self.model_copy(update={"valid": 0, "test": 0})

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
    """This section keeps only a fraction of the rows. The rest are counted as dropped."""

    train: Share = 1.0
    """The fraction of the training split's rows to keep."""
    valid: Share = 1.0
    """The fraction of the validation split's rows to keep."""
    test: Share = 1.0
    """The fraction of the test split's rows to keep."""
    negatives: Share = 1.0
    """The fraction of the training split's negative rows to keep. Predictions are corrected for this sampling."""
    source_negatives: Share = 1.0
    """If the negative rows were sampled before sparkwide reads them, the fraction that was kept.

    Predictions and metrics are corrected for that sampling.
    """
