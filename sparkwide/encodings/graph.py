"""Builds the ONNX nodes that turn tokens into stored columns in a portable model.

Each encoding adds its nodes in its `portable` method.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

Token = Literal["hash", "number", "id", "vector"]
"""The kinds of token that a client passes. A missing hash is 0, a missing number is NaN, and a missing id is -1."""
FLOAT, INT32, INT64, DOUBLE, UINT64 = 1, 6, 7, 11, 13  # These are ONNX's codes for its element types.


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


class Graph:
    """Collects ONNX nodes. `graph("Add", x, 1)` adds a node and returns the name of its result.

    An input that is a string names an earlier result, and any other input becomes a constant.
    """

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
        """Returns `x`, unless `wrong` holds anywhere. Then the run fails, and the runtime quotes the message.

        ONNX has no assertion, so a node that is named after the message reads beyond the end of a constant.
        """
        any_wrong = self("ReduceSum", self("Cast", wrong, to=INT64), keepdims=0)
        zero = self("Gather", np.zeros(1, np.int64), any_wrong, name=f"{message} ({len(self.nodes)})")
        return self("Add", x, self("CastLike", zero, x))

    def count_up_to(self, ascending: np.ndarray, x: str) -> str:
        """Counts the entries of `ascending` at or below each value of `x`.

        ONNX has no operator for a binary search, so this builds one from simpler nodes.
        """
        table, count = self.constant(np.insert(ascending, 0, 0)), self("ConstantOfShape", self("Shape", x))
        count = self("Cast", count, to=INT64)
        for power in reversed(range(len(ascending).bit_length())):
            further = self("Min", self("Add", count, 1 << power), len(ascending))
            count = self("Where", self("LessOrEqual", self("Gather", table, further), x), further, count)
        return count

    def look_up(self, keys: np.ndarray, entries: np.ndarray, x: str) -> str:
        """Looks `x` up among `keys`, as `Vocabularies.look_up` does. The last of `entries` serves unknown keys."""
        if not len(keys):
            return self("Gather", entries, self("Mul", x, 0))
        place = self("Sub", self.count_up_to(keys, x), 1)
        return self("Gather", entries, self("Where", self("Equal", self("Gather", keys, place), x), place, len(keys)))
