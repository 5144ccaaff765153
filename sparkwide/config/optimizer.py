"""How weights are updated."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, model_validator

from sparkwide.config.section import BelowOne, Count, NonNegative, Positive, Section, Share, Whole

_OWN_KEYS = {
    "ftrl": ("l1", "l2", "lr_power", "initial_accum"),
    "adam": ("beta1", "beta2", "epsilon", "update"),
    "adagrad": ("initial_accum", "epsilon"),
    "sgd": (),
}
_SCHEDULE_KEYS = ("schedule", "decay_rate", "decay_steps", "warmup_steps")

# What each part gets unless the job names a type. FTRL sums its gradients, as online learners do,
# so that one rate suits any batch size.
_PART_DEFAULTS: dict[str, dict[str, Any]] = {
    "wide": {"type": "ftrl", "learning_rate": 0.05, "initial_accum": 1.0, "l2": 1.0, "gradient": "sum"},
    "embeddings": {"type": "adam"},
    "layers": {"type": "adam"},
}


class Optimizer(Section):
    """One update rule."""

    type: Literal["ftrl", "adam", "adagrad", "sgd"] = "adam"
    """The rule."""
    learning_rate: Positive = 0.001
    """The rate before any schedule."""
    gradient: Literal["mean", "sum"] = "mean"
    """Whether the gradient is that of the batch's mean loss or of its summed loss."""
    loss_scale: Positive = 1.0
    """The gradient is divided by this."""
    weight_decay: NonNegative = 0.0
    """L2: adds this times the weight to its gradient. In a table, only the batch's distinct rows decay."""
    clip_value: Positive | None = None
    """Limits each element of the gradient."""
    clip_norm: Positive | None = None
    """Limits the gradient's norm, for each table row and for each layer's tensor."""
    schedule: Literal["constant", "exponential", "staircase", "linear", "cosine"] = "constant"
    """The rate falls to `decay_rate` of itself in `decay_steps`: again and again, or for linear and cosine once."""
    decay_rate: Share = 0.5
    """See `schedule`."""
    decay_steps: Count = 1000
    """See `schedule`."""
    warmup_steps: Whole = 0
    """The rate rises in a line over this many steps."""
    l1: NonNegative = 0.0
    """FTRL: makes weights exactly zero."""
    l2: NonNegative = 0.0
    """FTRL: shrinks weights."""
    lr_power: Annotated[float, Field(le=0)] = -0.5
    """FTRL: how a weight's rate falls with its summed squared gradients."""
    initial_accum: NonNegative = 0.1
    """FTRL and Adagrad: where the sum of squared gradients starts."""
    beta1: BelowOne = 0.9
    """Adam: the decay of the gradient's mean."""
    beta2: BelowOne = 0.999
    """Adam: the decay of the gradient's square."""
    epsilon: Positive = 1e-8
    """Adam and Adagrad: keeps the divisor above zero."""
    update: Literal["local", "global"] = "local"
    """Adam on a table: move the batch's rows, or every row at every step, which costs the whole table."""

    @model_validator(mode="after")
    def _keys_fit_the_rule(self) -> Self:
        others = {key for keys in _OWN_KEYS.values() for key in keys} - set(_OWN_KEYS[self.type])
        if foreign := self.differing(*sorted(others)):
            raise ValueError(f"{foreign[0]} does not apply to {self.type}. Remove it or change type")
        if self.type == "ftrl" and (keys := self.differing(*_SCHEDULE_KEYS)):
            raise ValueError(f"FTRL sets each weight's rate itself and takes no {keys[0]}. Remove it")
        return self


class Optimizers(Section):
    """A rule for each part. Keys amend the part's default, unless `type` is given: that starts afresh."""

    wide: Optimizer
    """The wide part. By default FTRL with learning_rate 0.05, initial_accum 1, l2 1 and gradient "sum"."""
    embeddings: Optimizer
    """The embedding tables. As `layers` if absent."""
    layers: Optimizer
    """The network's layers. By default Adam."""

    @model_validator(mode="wrap")
    @classmethod
    def _amend_defaults(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, dict):
            return validate(given)
        parts = {"wide": {}, "layers": {}, "embeddings": given.get("layers", {})} | given
        for name, default in _PART_DEFAULTS.items():
            if isinstance(parts[name], dict) and "type" not in parts[name]:
                parts[name] = default | parts[name]
        optimizers = validate(parts)
        if "embeddings" not in given:  # left out of `Job.settings()`, so that they go on following `layers`
            optimizers.model_fields_set.discard("embeddings")
        return optimizers
