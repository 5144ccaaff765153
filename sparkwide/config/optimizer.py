"""Defines the sections that say how weights are updated."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, model_validator

from sparkwide.config.section import BelowOne, Count, NonNegative, Positive, Section, Share, Whole

_OWN_KEYS = {
    "ftrl": ("l1", "l2", "lr_power", "initial_accum"),
    "adam": ("beta1", "beta2", "epsilon", "decay", "update"),
    "adagrad": ("initial_accum", "epsilon"),
    "sgd": (),
}
_SCHEDULE_KEYS = ("schedule", "decay_rate", "decay_steps", "warmup_steps")

# Each part gets these settings unless the job names a type. FTRL sums its gradients, as online learners do,
# so that one rate suits any batch size.
_PART_DEFAULTS: dict[str, dict[str, Any]] = {
    "wide": {"type": "ftrl", "learning_rate": 0.05, "initial_accum": 1.0, "l2": 1.0, "gradient": "sum"},
    "embeddings": {"type": "adam"},
    "layers": {"type": "adam"},
}


class Optimizer(Section):
    """Each of these sections sets the optimizer of one part of the model."""

    type: Literal["ftrl", "adam", "adagrad", "sgd"] = "adam"
    """The optimization algorithm."""
    learning_rate: Positive = 0.001
    """The learning rate, before any `schedule` or warm-up changes it."""
    gradient: Literal["mean", "sum"] = "mean"
    """Whether the gradient is that of the batch's mean loss or of its summed loss."""
    loss_scale: Positive = 1.0
    """The gradient is divided by this number before it is clipped and applied."""
    weight_decay: NonNegative = 0.0
    """The strength of an L2 penalty: each weight times this number is added to its gradient.

    In an embedding or weight table, only the rows that the batch uses decay, once each.
    """
    clip_value: Positive | None = None
    """Clip each element of the gradient to at most this absolute value."""
    clip_norm: Positive | None = None
    """Clip the gradient to at most this norm, separately for each table row and for each layer's tensor."""
    schedule: Literal["constant", "exponential", "staircase", "linear", "cosine"] = "constant"
    """How the learning rate falls to `decay_rate` times its value over `decay_steps` steps.

    `exponential` (smoothly) and `staircase` (in jumps) repeat that fall. `linear` and `cosine` fall once and then stay
    level.
    """
    decay_rate: Share = 0.5
    """The factor by which a `schedule` lowers the learning rate over `decay_steps` steps."""
    decay_steps: Count = 1000
    """The number of steps over which a `schedule` lowers the learning rate by the factor `decay_rate`."""
    warmup_steps: Whole = 0
    """The learning rate rises linearly to its full value over this many steps at the start."""
    l1: NonNegative = 0.0
    """For FTRL, the strength of the L1 penalty, which makes small weights exactly zero."""
    l2: NonNegative = 0.0
    """For FTRL, the strength of the L2 penalty, which shrinks weights."""
    lr_power: Annotated[float, Field(le=0)] = -0.5
    """For FTRL, each weight's learning rate is scaled by the sum of its squared gradients to this power."""
    initial_accum: NonNegative = 0.1
    """For FTRL and Adagrad, the starting value of each weight's sum of squared gradients."""
    beta1: BelowOne = 0.9
    """For Adam, the decay rate of the moving average of the gradient."""
    beta2: BelowOne = 0.999
    """For Adam, the decay rate of the moving average of the squared gradient."""
    epsilon: Positive = 1e-8
    """For Adam and Adagrad, a small number that keeps the update's divisor above zero."""
    decay: NonNegative = 0.0
    """For Adam, each step shrinks the weights by this times the learning rate, as AdamW does."""
    update: Literal["local", "global"] = "local"
    """For Adam, which rows of an embedding or weight table each step updates.

    `local` updates the rows that the batch uses. `global` updates every row, so each step's cost grows with the table.
    """

    @model_validator(mode="after")
    def _keys_fit_the_rule(self) -> Self:
        others = {key for keys in _OWN_KEYS.values() for key in keys} - set(_OWN_KEYS[self.type])
        if foreign := self.differing(*sorted(others)):
            raise ValueError(f"{foreign[0]} does not apply to {self.type}. Remove it or change type")
        if self.type == "ftrl" and (keys := self.differing(*_SCHEDULE_KEYS)):
            raise ValueError(f"FTRL sets each weight's rate itself and takes no {keys[0]}. Remove it")
        return self


class Optimizers(Section):
    """This section holds an optimizer for each part of the model.

    The keys that you give amend the part's default optimizer, whose rate and decay follow the size of the data. If you
    give `type`, the part's defaults are dropped.
    """

    wide: Optimizer
    """The optimizer of the wide part.

    The default is FTRL with `learning_rate` 0.05, `initial_accum` 1, `l2` 1 and `gradient` "sum".
    """
    embeddings: Optimizer
    """The optimizer of the embedding tables. By default it takes the keys that `[optimizer.layers]` gives."""
    layers: Optimizer
    """The optimizer of the network's dense layers. The default is Adam."""

    @model_validator(mode="wrap")
    @classmethod
    def _amend_defaults(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, dict):
            return validate(given)
        parts = {"wide": {}, "layers": {}, "embeddings": given.get("layers", {})} | given
        amending = {name: keys for name, keys in parts.items() if isinstance(keys, dict) and "type" not in keys}
        optimizers = validate(parts | {name: _PART_DEFAULTS.get(name, {}) | keys for name, keys in amending.items()})
        # Only what was given counts as set, so that later defaults can still fill in the rest.
        optimizers.model_fields_set.intersection_update(given)
        for name, keys in amending.items():
            getattr(optimizers, name).model_fields_set.intersection_update(keys)
        return optimizers
