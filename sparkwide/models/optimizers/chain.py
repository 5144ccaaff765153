"""An optimizer is a chain of transformations, each of which does one thing to a gradient or to the weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from sparkwide.models.backend import tf

WEIGHTS = "weights"
State = Mapping[str, Any]
"""The weights and each slot, by name. All are tensors of one shape."""


class StepContext(NamedTuple):
    step: tf.Tensor
    """The number of steps before this one in this run. Schedules follow it."""
    earlier_steps: tf.Tensor
    """The steps of the runs that this one continues. Adam's moments have seen those too."""
    rate_scale: tf.Tensor
    """The factor by which plateaus have lowered the learning rates."""


@dataclass(frozen=True)
class Update:
    """One step on a layer's tensor, or on some rows of a table, as it passes along the chain."""

    before: State
    """The state at the start of the step."""
    state: State
    """The state as the transformations so far have left it."""
    gradient: tf.Tensor
    context: StepContext
    by_row: bool
    """Whether the tensors are rows of a table, each of which counts as a separate parameter."""

    def with_gradient(self, gradient: tf.Tensor) -> Update:
        return replace(self, gradient=gradient)

    def with_state(self, **parts: tf.Tensor) -> Update:
        return replace(self, state={**self.state, **parts})


class Transformation(ABC):
    """A pure function from an `Update` to the next, which takes only its own settings.

    The idea is that of Optax (DeepMind, 2020). This one would halve every gradient:

        class Halve(Transformation):
            def __call__(self, update):
                return update.with_gradient(update.gradient / 2)
    """

    OUTLASTS_RUN: ClassVar[bool] = True
    """Whether the bundle keeps its slots for a warm start. Otherwise only checkpoints do."""

    @property
    def slots(self) -> dict[str, float]:
        """The state that it keeps for each weight, as the name and the initial value of each slot."""
        return {}

    @abstractmethod
    def __call__(self, update: Update) -> Update: ...

    def serving_weights(self, state: State, steps: tf.Tensor | int) -> tf.Tensor:
        """Returns the weights to predict with after this number of steps."""
        return state[WEIGHTS]

    def adopted(self, state: State) -> State:
        """Returns a state that was learned under other settings, with slots under which these keep its weights."""
        return state


@dataclass(frozen=True)
class Chain:
    """Applies its transformations in order. Its methods take the weights and the slots in the order of `parts`."""

    transformations: tuple[Transformation, ...]

    @property
    def slots(self) -> dict[str, float]:
        return {name: start for each in self.transformations for name, start in each.slots.items()}

    @property
    def parts(self) -> tuple[str, ...]:
        return WEIGHTS, *self.slots

    @property
    def passing_slots(self) -> tuple[str, ...]:
        """The slots that the bundle does not keep. They come last, and `serving_weights` needs no other slots."""
        return tuple(name for each in self.transformations if not each.OUTLASTS_RUN for name in each.slots)

    def update(self, parts: Sequence[Any], gradient: tf.Tensor, context: StepContext, *, by_row: bool) -> list[Any]:
        state = dict(zip(self.parts, parts, strict=True))
        update = Update(state, state, gradient, context, by_row)
        for transformation in self.transformations:
            update = transformation(update)
        return [update.state[name] for name in self.parts]

    def adopted(self, parts: Sequence[Any]) -> list[Any]:
        state: State = dict(zip(self.parts, parts, strict=True))
        for transformation in self.transformations:
            state = transformation.adopted(state)
        return [state[name] for name in self.parts]

    def serving_weights(self, state: State, steps: tf.Tensor | int) -> tf.Tensor:
        for transformation in self.transformations:
            state = {**state, WEIGHTS: transformation.serving_weights(state, steps)}
        return state[WEIGHTS]
