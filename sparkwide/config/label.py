"""Defines the section that says what to predict."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sparkwide.config.section import Many, Positive, Section, Text

Task = Literal["binary", "regression", "multiclass", "ranking", "retrieval"]

_NEXT_ITEM = "the next item"  # Retrieval makes a label of this name, which is 1 for every event.

_LOSS_KEYS = {
    "squared": (),
    "poisson": ("exposure",),
    "tweedie": ("exposure", "power"),
    "huber": ("delta",),
    "quantile": ("quantile",),
}


class Label(Section):
    """This section says what to predict. For several labels, write a `[[labels]]` block for each instead."""

    column: str
    """The input or derived column that holds the label. With `[[labels]]`, it may be missing in some rows.

    Retrieval takes none.
    """
    task: Task = "binary"
    """What the model predicts.

    `binary` gives a probability, `regression` a number, `multiclass` a class, and `ranking` the order of the rows in
    each `group`. `retrieval` gives each user's best items, from the events of `[history]`.
    """
    positive: Many[Text] = ()
    """For a binary task, the label values that mean yes. Labels of 0/1, -1/+1 or true/false do not need this."""
    negative: Many[Text] = ()
    """For a binary task, the label values that mean no. By default, all values that are not `positive` do.

    If this is set, a row whose label is in neither list is a bad row.
    """
    weight: str | None = None
    """A column of row weights. Each must be finite and not negative."""
    time: str | None = None
    """For a binary task whose positives come late, the column that says when each positive became known.

    A recent negative then counts only as far as its label has had time to come, and the model predicts the final rate.
    This needs `input.time`, in the same unit.
    """
    standardize: bool = True
    """For regression, train on labels scaled to mean 0 and standard deviation 1. Predictions are scaled back."""
    symbols: Many[Annotated[str, Field(min_length=1)]] = ()
    """For regression, symbols that may stand before or after a label that is written as text, such as `$`."""
    decimal: Literal[".", ","] | None = None
    """For regression, the decimal mark of a label that is written as text."""
    loss: Literal["squared", "poisson", "tweedie", "huber", "quantile"] = "squared"
    """For regression, the loss function.

    `poisson` suits counts and `tweedie` amounts, and neither predicts below zero. `huber` resists outliers, and
    `quantile` predicts a quantile instead of the mean.
    """
    exposure: str | None = None
    """For the losses `poisson` and `tweedie`, a column of exposures above zero, such as years insured.

    A row's prediction is proportional to its exposure.
    """
    power: Annotated[float, Field(gt=1, lt=2)] = 1.5
    """For the loss `tweedie`, the label's variance is taken to grow as its mean to this power."""
    delta: Positive | None = None
    """For the loss `huber`, errors larger than this count linearly instead of squared.

    The default is the label's standard deviation.
    """
    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """For the loss `quantile`, the fraction of labels that should lie below the prediction."""
    group: str | None = None
    """A query or user column. Rows with the same value stay in one split, and get ranking metrics as a group.

    The task `ranking` requires it.
    """
    given: str | None = None
    """The column of an earlier binary label that must be 1 for this label to be above 0, as a click is for a sale.

    The prediction covers both steps: it is not conditional on the earlier label.
    """
    loss_weight: Positive = 1.0
    """With `[[labels]]`, the weight of this label's loss in the total loss."""

    @model_validator(mode="before")
    @classmethod
    def _every_event_is_a_positive(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and given.get("task") == "retrieval"):
            return given
        if given.get("column", _NEXT_ITEM) != _NEXT_ITEM:
            raise ValueError("retrieval takes no column, since every event is a positive. Choose them with input.where")
        return given | {"column": _NEXT_ITEM}

    @model_validator(mode="after")
    def _keys_fit_the_task(self) -> Self:
        if self.task != "binary" and (self.positive or self.negative):
            raise ValueError(f"positive and negative apply to a binary task, not to {self.task}")
        if self.task != "binary" and self.time:
            raise ValueError(f"time applies to a binary task, not to {self.task}")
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
        """The name of the task, or of the loss for a regression whose loss is not `squared`."""
        return self.task if self.loss == "squared" else self.loss
