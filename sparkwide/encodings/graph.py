"""A portable model's way from tokens to stored columns, as ONNX nodes. Each encoding adds its own in `portable`."""

from typing import Any, Literal, NamedTuple

import numpy as np

Token = Literal["hash", "number", "id", "vector"]
"""What a client passes. A missing hash is 0, a missing number NaN, and a missing id -1."""
FLOAT, INT32, INT64, DOUBLE, UINT64 = 1, 6, 7, 11, 13  # as ONNX numbers its types


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


class Graph:
    """`graph("Add", x, 1)` adds a node, and gives the name of its result. Whatever is no name is a constant."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, np.ndarray] = {}

    def __call__(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(Node(operator, names, output or f"encoder/{len(self.nodes)}", attributes))
        return self.nodes[-1].output

    def constant(self, value: Any) -> str:
        self.constants[name := f"encoder/constant{len(self.constants)}"] = np.asarray(value)
        return name

    def refusing(self, wrong: str, message: str, x: str) -> str:
        """Gives `x`, unless `wrong` holds anywhere. Then the run fails, and the runtime quotes the message.

        ONNX has no assertion, so a node that is named after the message reads beyond the end of a constant.
        """
        any_wrong = self("ReduceSum", self("Cast", wrong, to=INT64), keepdims=0)
        zero = self("Gather", np.zeros(1, np.int64), any_wrong, name=f"{message} ({len(self.nodes)})")
        return self("Add", x, self("CastLike", zero, x))

    def count_up_to(self, ascending: np.ndarray, x: str) -> str:
        """How many are at or below each value: a binary search, which ONNX has no operator for."""
        table, count = self.constant(np.insert(ascending, 0, 0)), self("ConstantOfShape", self("Shape", x))
        count = self("Cast", count, to=INT64)
        for power in reversed(range(len(ascending).bit_length())):
            further = self("Min", self("Add", count, 1 << power), len(ascending))
            count = self("Where", self("LessOrEqual", self("Gather", table, further), x), further, count)
        return count

    def look_up(self, keys: np.ndarray, entries: np.ndarray, x: str) -> str:
        """As `Vocabularies.look_up`: the last of `entries` is for a key that is unknown."""
        if not len(keys):
            return self("Gather", entries, self("Mul", x, 0))
        place = self("Sub", self.count_up_to(keys, x), 1)
        return self("Gather", entries, self("Where", self("Equal", self("Gather", keys, place), x), place, len(keys)))
