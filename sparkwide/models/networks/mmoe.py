"""The multi-gate mixture of experts."""

from __future__ import annotations

from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.dense import dense
from sparkwide.models.layers.feed_forward import feed_forward
from sparkwide.models.networks.network import Network
from sparkwide.models.scope import Scope


class Mmoe(Network):
    """Each label has a small tower on its own mixture of the experts:  Σₑ softmax(W·x)ₑ · expertₑ(x).

    Labels that pull apart can so lean on different experts. Ma et al., "Modeling Task Relationships in Multi-task
    Learning with Multi-gate Mixture-of-Experts", 2018. With `task_experts` it is one level of Tang et al.,
    "Progressive Layered Extraction", 2020.
    """

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        xs, settings, outputs = inputs.side_by_side, self.settings, []

        def experts(scope: Scope, count: int) -> list[tf.Tensor]:
            return [tf.concat(self.hidden(scope / f"expert{number}", xs), axis=1) for number in range(count)]

        shared = experts(scope, settings.experts)
        for place, target in enumerate(inputs.encoder.targets):
            own = scope / f"label{place}"
            offered = shared + experts(own, settings.task_experts)
            gate = tf.nn.softmax(dense(own / "gate", xs, len(offered)))
            mixture = tf.add_n([gate[:, number, None] * expert for number, expert in enumerate(offered)])
            last = feed_forward(own, [mixture], settings.tower_hidden, self.activation)
            outputs.append(dense(own / "output", last, target.outputs, glorot=True))
        return tf.concat(outputs, axis=1)
