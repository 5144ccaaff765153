"""Defines the contract of a network, and the layers that the deep networks have in common."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from sparkwide.config.features import Pooling
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.activations import Activation, dice, elementwise
from sparkwide.models.layers.dense import dense
from sparkwide.models.layers.feed_forward import feed_forward
from sparkwide.models.layers.linear import linear
from sparkwide.models.scope import Scope


@dataclass(frozen=True)
class Network:
    """Maps a batch's `Inputs` to [rows, outputs], as deep(inputs) + wide(inputs).

    A network is a frozen dataclass. Each field gets the key of `[model]` that has its name, and it sees no other key.
    The tables lie outside it: it sees only the rows that the batch has gathered, and takes its own weights from a
    `Scope` by name. Most networks define only `deep`:

        @dataclass(frozen=True)
        class Shallow(Network):
            def deep(self, scope, inputs):
                return dense(scope, inputs.side_by_side, inputs.encoder.outputs)
    """

    WIDE: ClassVar[bool] = False
    """Whether features go to the wide part by default. A feature with `use = "wide"` always does."""
    DEEP: ClassVar[bool] = True
    """Whether the network takes embeddings."""
    NAMES_INPUTS: ClassVar[bool] = True
    """Whether its weights note the columns that they read, so that a warm start can follow a change of the features.

    The layers do so for the tensors that `Inputs` gives, and for those that `columns.concatenated` makes of them.
    """
    POOLING: ClassVar[Pooling] = "sum"
    """How a bag's embeddings are combined, unless its feature says."""

    @property
    def adds_embeddings(self) -> bool:
        """Whether embeddings reach the output with no weights of their own, so that a new one must start at zero."""
        return False

    @property
    def normalizes(self) -> bool:
        """Whether any layer takes statistics over the batch."""
        return False

    def check(self, widths: Collection[int]) -> None:
        """Raises `JobError` if the network cannot be built. `widths` are the embeddings' distinct widths."""

    def histories(self, embedded: Sequence[FeatureSpec]) -> tuple[tuple[str, ...], ...]:
        """Returns the names of the bags that the network attends to, as `Layout.histories` stores them."""
        return ()

    def each_member(self, scope: Scope, inputs: Inputs) -> list[tf.Tensor]:
        """Returns the outputs that train on a loss each, and are averaged to predict. Most networks have one."""
        return [self.outputs(scope, inputs)]

    def outputs(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        """Returns one tower's [rows, outputs] in float32."""
        wide = self.wide(scope, inputs)
        return tf.add_n([tf.cast(self.deep(scope, inputs), tf.float32), *wide])

    def vectors(self, scope: Scope, inputs: Inputs) -> dict[str, tf.Tensor]:
        """Returns any further outputs that a bundle's network gives, by name, each as [rows, width]."""
        return {}

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        """Returns the deep part's [rows, outputs]."""
        raise NotImplementedError

    def wide(self, scope: Scope, inputs: Inputs) -> list[tf.Tensor]:
        """Returns a list of the wide part's [rows, outputs] in float32, which is empty if there is no wide part."""
        scope, units = replace(scope / "wide", part="wide", dtype=tf.float32), inputs.layout.wide_units
        return [linear(scope, inputs.wide_sum, inputs.wide_numbers, units)] if units else []


@dataclass(frozen=True)
class LayeredNetwork(Network):
    """A network that contains the hidden layers that `[model]` describes."""

    hidden: tuple[int, ...]
    activation: str
    dropout: float | tuple[float, ...]
    batch_norm: bool
    output: str
    dice_alpha: float
    dice_learned: bool

    @property
    def normalizes(self) -> bool:
        return self.batch_norm or self.activation == "dice"

    @property
    def activate(self) -> Activation:
        if self.activation == "dice":
            return partial(dice, alpha=self.dice_alpha, learned=self.dice_learned)
        return elementwise(self.activation)

    def hidden_layers(self, scope: Scope, xs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return feed_forward(scope, xs, self.hidden, self.activate, self.dropout, self.batch_norm)

    def head(self, scope: Scope, xs: Sequence[tf.Tensor], inputs: Inputs) -> tf.Tensor:
        """Applies the output layer. It always starts random, as equal weights under a softmax cancel every gradient."""
        if inputs.encoder.target.RANKS and self.output == "softmax":
            no, yes = tf.split(dense(scope / "output", xs, 2, glorot=True), 2, axis=1)
            return yes - no  # This is the logit of the softmax's second class.
        return dense(scope / "output", xs, inputs.encoder.outputs, glorot=True)
