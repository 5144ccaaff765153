"""An example of your own network: each feature's embedding is weighed by a gate that looks at all of them."""

from typing import Any

import keras


class Gated(keras.Layer):
    def __init__(self, outputs: int, units: int = 64) -> None:
        super().__init__()
        self.outputs, self.units = outputs, units

    def build(self, shapes: dict[str, Any]) -> None:
        self.gate = keras.layers.Dense(len(shapes["embeddings"]), activation="sigmoid")
        self.hidden = keras.layers.Dense(self.units, activation="relu")
        self.head = keras.layers.Dense(self.outputs)

    def call(self, inputs: dict[str, Any], training: bool = False) -> Any:
        fields = keras.ops.stack(list(inputs["embeddings"].values()), axis=1)  # [rows, features, width]
        gated = fields * self.gate(keras.ops.mean(fields, axis=2))[..., None]
        flat = keras.ops.reshape(gated, (-1, fields.shape[1] * fields.shape[2]))
        return self.head(self.hidden(keras.ops.concatenate([flat, inputs["numbers"]], axis=1)))
