"""Defines the multi-gate mixture of experts (MMoE), a network for several labels."""

from __future__ import annotations

from dataclasses import dataclass

from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.dense import dense
from sparkwide.models.layers.feed_forward import feed_forward
from sparkwide.models.networks.network import LayeredNetwork
from sparkwide.models.scope import Scope


@dataclass(frozen=True)
class Mmoe(LayeredNetwork):
    """Each label has a small tower on its own mixture of the experts, so labels that pull apart can use different ones.

        output = tower(Σ softmax(W·x)ₑ · expertₑ(x))

    The gate is [rows, experts], and each expert gives [rows, hidden[-1]].

    Example:
        [model]
        type = "mmoe"
        experts = 4

    Ma et al., "Modeling Task Relationships in Multi-task Learning with Multi-gate Mixture-of-Experts", 2018. With
    `task_experts`, this is one level of Tang et al., "Progressive Layered Extraction", 2020.
    """

    experts: int
    task_experts: int
    tower_hidden: tuple[int, ...]

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        xs, outputs = inputs.side_by_side, []

        def experts(scope: Scope, count: int) -> list[tf.Tensor]:
            return [tf.concat(self.hidden_layers(scope / f"expert{number}", xs), axis=1) for number in range(count)]

        shared = experts(scope, self.experts)
        for place, target in enumerate(inputs.encoder.targets):
            own = scope / f"label{place}"
            offered = shared + experts(own, self.task_experts)
            gate = tf.nn.softmax(dense(own / "gate", xs, len(offered)))
            mixture = tf.add_n([gate[:, number, None] * expert for number, expert in enumerate(offered)])
            last = feed_forward(own, [mixture], self.tower_hidden, self.activate)
            outputs.append(dense(own / "output", last, target.outputs, glorot=True))
        return tf.concat(outputs, axis=1)
