"""What to predict."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sparkwide.config.section import Many, Positive, Section, Text

Task = Literal["binary", "regression", "multiclass", "ranking"]

_LOSS_KEYS = {
    "squared": (),
    "poisson": ("exposure",),
    "tweedie": ("exposure", "power"),
    "huber": ("delta",),
    "quantile": ("quantile",),
}


class Label(Section):
    """What to predict. For several things at once, write a `[[labels]]` block for each, in place of `[label]`."""

    column: str
    """An input or derived column. Among `[[labels]]` it may be missing on some rows."""
    task: Task = "binary"
    """Predict a probability, a value, a class, or the order of a `group`'s rows."""
    positive: Many[Text] = ()
    """The values that mean yes. Not needed for 0/1, -1/+1 and true/false."""
    negative: Many[Text] = ()
    """The values that mean no; any third value is then a bad row. All other values if absent."""
    weight: str | None = None
    """A column of row weights, each finite and not negative."""
    standardize: bool = True
    """Regression: train on labels scaled to mean 0 and deviation 1. Predictions are scaled back."""
    symbols: Many[Annotated[str, Field(min_length=1)]] = ()
    """Regression: as for a feature, what may stand beside a number that is written as text, such as `$`."""
    decimal: Literal[".", ","] | None = None
    """Regression: as for a feature, the decimal mark of such text."""
    loss: Literal["squared", "poisson", "tweedie", "huber", "quantile"] = "squared"
    """Regression: `poisson` for counts and `tweedie` for amounts never predict below zero; `huber` resists outliers."""
    exposure: str | None = None
    """`poisson`, `tweedie`: a column above zero, such as years insured. A prediction is in proportion to it."""
    power: Annotated[float, Field(gt=1, lt=2)] = 1.5
    """`tweedie`: the variance grows as the mean to this power."""
    delta: Positive | None = None
    """`huber`: errors beyond this count in proportion, and not squared. The label's deviation if absent."""
    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """`quantile`: the share of labels that should lie below the prediction."""
    group: str | None = None
    """A query or user column. Its rows stay in one split, and get ranking metrics. `ranking` needs it."""
    given: str | None = None
    """An earlier binary label, without which this one is 0. The prediction is for the whole funnel."""
    loss_weight: Positive = 1.0
    """Among `[[labels]]`: how much this one counts in the loss."""

    @model_validator(mode="after")
    def _keys_fit_the_task(self) -> Self:
        if self.task != "binary" and (self.positive or self.negative):
            raise ValueError(f"positive and negative apply to a binary task, not to {self.task}")
        if self.negative and not self.positive:
            raise ValueError("negative needs positive beside it")
        if self.task != "regression" and self.differing("loss"):
            raise ValueError(f'loss applies to task = "regression", not to {self.task}')
        others = {key for keys in _LOSS_KEYS.values() for key in keys} - set(_LOSS_KEYS[self.loss])
        if foreign := self.differing(*sorted(others)):
            losses = " or ".join(f'"{loss}"' for loss, keys in _LOSS_KEYS.items() if foreign[0] in keys)
            raise ValueError(f"{foreign[0]} applies to a regression with loss = {losses}")
        if self.task == "ranking" and not self.group:
            raise ValueError("ranking needs group: the column that says which rows make one list")
        if self.given and self.objective not in ("binary", "poisson", "tweedie"):
            raise ValueError('given applies to a binary task, or to loss = "poisson" or "tweedie"')
        return self

    @property
    def objective(self) -> str:
        """The task, or its loss if that is not the usual one."""
        return self.task if self.loss == "squared" else self.loss
