"""Records what is wrong with a batch's rows. Encoding goes on past a bad value, so the caller can decide what to do."""

import numpy as np
import pyarrow as pa

_LONGEST_VALUE = 80


class Checks:
    """The first problem of each row of a batch, worded to complete a sentence that starts "row 17"."""

    def __init__(self, rows: int, earlier: pa.Array | None = None) -> None:
        self.rows = rows
        self.problems: dict[int, str] = {}
        if earlier is not None and earlier.null_count < rows:
            marked = np.flatnonzero(earlier.is_valid().to_numpy(zero_copy_only=False))
            self.problems = dict(zip(marked.tolist(), earlier.take(marked).to_pylist(), strict=True))

    def flag(self, rows: np.ndarray, values: pa.Array, column: str, rule: str, *, private: bool = False) -> None:
        """Records that `rows` hold `values` in `column`, which breaks the `rule`. A `private` value is not shown."""
        for row, value in zip(rows.tolist(), values.to_pylist(), strict=True):
            shown = "nothing" if value is None else "a value" if private else f"'{value!s:.{_LONGEST_VALUE}}'"
            self.problems.setdefault(row, f"has {shown} in column {column!r}, {rule}")

    @property
    def is_valid(self) -> np.ndarray:
        """Returns a mask of the rows that have no problem."""
        mask = np.ones(self.rows, bool)
        mask[list(self.problems)] = False
        return mask

    def as_array(self) -> pa.Array:
        """Returns each row's problem, or null where it has none."""
        if not self.problems:
            return pa.nulls(self.rows, pa.string())
        return pa.array(map(self.problems.get, range(self.rows)), pa.string())
