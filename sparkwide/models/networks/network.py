"""What every network says about itself, and the parts that they have in common."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from sparkwide.config import Model
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.activations import Activation, dice, elementwise
from sparkwide.models.layers.dense import dense
from sparkwide.models.layers.feed_forward import feed_forward
from sparkwide.models.layers.linear import linear
from sparkwide.models.scope import Scope


class Network:
    """Maps `Inputs` to [rows, outputs]. Most define only `deep`, to which the wide part is added if there is one."""

    WIDE: ClassVar[bool] = False
    """Whether features go to the wide part unasked. One with `use = "wide"` always does."""
    DEEP: ClassVar[bool] = True
    """Whether it takes embeddings."""

    def __init__(self, settings: Model) -> None:
        self.settings = settings

    @property
    def normalizes(self) -> bool:
        """Whether any layer takes statistics over the batch."""
        return self.settings.batch_norm or self.settings.activation == "dice"

    def check(self, widths: Collection[int]) -> None:
        """Raises `JobError` for what it cannot be built from. `widths` are the embeddings' distinct widths."""

    def histories(self, embedded: Sequence[FeatureSpec]) -> tuple[tuple[str, ...], ...]:
        """For `Layout.histories`."""
        return ()

    def outputs(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        """One tower's, in float32."""
        wide = self.wide(scope, inputs)
        return tf.add_n([tf.cast(self.deep(scope, inputs), tf.float32), *wide])

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        raise NotImplementedError

    def wide(self, scope: Scope, inputs: Inputs) -> list[tf.Tensor]:
        """The wide part's [rows, outputs] in float32, or nothing."""
        scope, units = replace(scope / "wide", part="wide", dtype=tf.float32), inputs.layout.wide_units
        return [linear(scope, inputs.wide_sum, inputs.wide_numbers, units)] if units else []

    @property
    def activation(self) -> Activation:
        settings = self.settings
        if settings.activation == "dice":
            return partial(dice, alpha=settings.dice_alpha, learned=settings.dice_learned)
        return elementwise(settings.activation)

    def hidden(self, scope: Scope, xs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The job's hidden layers."""
        settings = self.settings
        return feed_forward(scope, xs, settings.hidden, self.activation, settings.dropout, settings.batch_norm)

    def head(self, scope: Scope, xs: Sequence[tf.Tensor], inputs: Inputs) -> tf.Tensor:
        """The output layer. It always starts random: equal weights under a softmax would cancel every gradient."""
        target = inputs.encoder.target
        if target.RANKS and self.settings.output == "softmax":
            no, yes = tf.split(dense(scope / "output", xs, 2, glorot=True), 2, axis=1)
            return yes - no  # the logit of the softmax's second class
        return dense(scope / "output", xs, inputs.encoder.outputs, glorot=True)
