"""Defines the deep interest network (DIN)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError
from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.activations import elementwise
from sparkwide.models.layers.attention import attention
from sparkwide.models.networks.network import LayeredNetwork
from sparkwide.models.scope import Scope


@dataclass(frozen=True)
class Din(LayeredNetwork):
    """A multilayer perceptron also sees each history, whose items count by how much they have to do with the candidate.

        interest = Σ softmax(attention(t, hⱼ))ⱼ · hⱼ

    The candidate t and the interest are [rows, width], and the history h is [rows, items, width].

    Example:
        [model]
        type = "din"

        [[features]]
        columns = ["item"]

        [[features]]
        columns = ["item_history"]
        share = "item"

    Zhou et al., "Deep Interest Network for Click-Through Rate Prediction", 2018.
    """

    attention_hidden: tuple[int, ...]
    attention_activation: str

    def histories(self, embedded: Sequence[FeatureSpec]) -> tuple[tuple[str, ...], ...]:
        """Returns the bags that share the embeddings of a single-valued feature, grouped by length.

        Bags of the same length are taken to describe the same events.
        """
        targets = {f.name for f in embedded if not f.is_list}
        by_length: dict[int, list[str]] = {}
        for bag in (f for f in embedded if f.is_bag and f.share in targets):
            by_length.setdefault(bag.max_length or bag.width, []).append(bag.name)
        if not by_length:
            raise JobError('din needs a history: a bag with share = "<the target feature>".')
        return tuple(map(tuple, by_length.values()))

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        xs = [*inputs.deep_numbers, *inputs.embeddings]
        hidden, activation = self.attention_hidden, elementwise(self.attention_activation)
        for index, names in enumerate(inputs.layout.histories):
            if not names:
                continue
            target = tf.concat([inputs.embedding(inputs.encoder.by_name[name].owner) for name in names], axis=1)
            xs.append(attention(scope / f"attention{index}", target, *inputs.history(names), hidden, activation))
        return self.head(scope, self.hidden_layers(scope, xs), inputs)
