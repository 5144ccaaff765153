"""Defines DeepFM, which joins a factorization machine and a multilayer perceptron."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from sparkwide.errors import JobError
from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.dense import dense
from sparkwide.models.networks.network import LayeredNetwork
from sparkwide.models.scope import Scope


@dataclass(frozen=True)
class DeepFm(LayeredNetwork):
    """A linear model, the dot products of all pairs of embeddings, and a multilayer perceptron are added up.

        output = wide + Σ ⟨eᵢ, eⱼ⟩ over i < j + mlp(e₁, …, eₙ, numbers)

    The embeddings must have one width, as [rows, fields, width].

    Example:
        [model]
        type = "deepfm"
        hidden = [400, 400]

    Guo et al., "DeepFM", 2017. Without hidden layers, this is the model of Rendle, "Factorization Machines", 2010.
    """

    WIDE = True

    @property
    def adds_embeddings(self) -> bool:
        return True

    def check(self, widths: Collection[int]) -> None:
        if len(widths) != 1:
            raise JobError("deepfm needs embeddings, all of one embedding_dim.")

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        by_dimension, outputs = factorization(inputs.fields), inputs.encoder.outputs
        if outputs == 1:
            pairs = tf.reduce_sum(by_dimension, axis=1, keepdims=True)
        else:  # One number added to every class would change nothing, so each class weighs the dimensions itself.
            pairs = dense(scope / "pairs", [by_dimension], outputs, bias=False)
        if not self.hidden:
            return pairs
        return pairs + self.head(scope, self.hidden_layers(scope, inputs.side_by_side), inputs)


def factorization(fields: tf.Tensor) -> tf.Tensor:
    """Returns Σ vᵢ ⊙ vⱼ over pairs of fields i < j, as ((Σ v)² - Σ v²) / 2:  [rows, fields, width] → [rows, width]."""
    return (tf.square(tf.reduce_sum(fields, axis=1)) - tf.reduce_sum(tf.square(fields), axis=1)) / 2
