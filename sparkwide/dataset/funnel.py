"""Weights the rows of a funnel, such as click and then purchase, so that gaps in a later label do not bias its rate.

Where the step before is 0, a later label is 0 too, whether or not the log says so. Where the step before is 1, a gap
is truly unknown. If the first kind of row always counted and the second only sometimes, the rate would come out too
low. So both kinds count in the same proportion: that of the rows which passed the step before and have the label.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.dataset.outcomes import Outcome
from sparkwide.tasks import Target

_MISSING, _ZERO, _POSITIVE = range(3)


@dataclass(frozen=True)
class Funnel:
    targets: Sequence[Target]
    known_shares: Mapping[tuple[int, int], tuple[float, float]] = field(default_factory=dict)
    """The share of rows that have a label, keyed by split and label.

    The first share is among the rows that passed the step before, and the second among those that did not.
    """

    @property
    def steps(self) -> dict[int, int]:
        """Maps the index of each label that has a step before it to the index of that step's label."""
        places = {target.column.lower(): place for place, target in enumerate(self.targets)}
        return {place: places[target.given.lower()] for place, target in enumerate(self.targets) if target.given}

    def states(self, found: Sequence[Outcome]) -> np.ndarray:
        """Returns [rows, labels] states, which say whether each label of the funnel is missing, zero or positive."""
        states = np.zeros((len(found[0].labels), len(found)), np.int8)
        for place in {*self.steps, *self.steps.values()}:
            states[:, place] = np.asarray(pc.greater(found[place].labels, 0).cast(pa.int8()).fill_null(-1)) + 1
        return states

    def fitted(self, splits: np.ndarray, states: np.ndarray, counts: np.ndarray) -> "Funnel":
        """Returns the funnel with its `known_shares` fitted.

        `counts` says how many rows each split has with each combination of `states`.
        """
        funnel, shares = self, dict[tuple[int, int], tuple[float, float]]()
        for place, before in self.steps.items():
            filled, factors = funnel._weighed(splits, states)
            is_known = states[:, place] != _MISSING
            for split in np.unique(splits).tolist():
                rows = counts * factors[:, before] * (splits == split)
                passed, stopped = (rows * (filled[:, before] == state) for state in (_POSITIVE, _ZERO))
                shares[split, place] = _share(is_known, passed), _share(is_known, stopped)
            funnel = Funnel(self.targets, shares)
        return funnel

    def __call__(self, found: Sequence[Outcome], splits: np.ndarray) -> list[Outcome]:
        """Sets a label to 0 wherever the step before it is 0, and reweights the rows."""
        if not self.steps:
            return list(found)
        filled, factors = self._weighed(splits, states := self.states(found))
        result = list(found)
        for place, before in self.steps.items():
            own, stopped = found[place], filled[:, before] == _ZERO
            rule = f"which must be 0 where {self.targets[place].given!r} is"
            own.column.flag((stopped & (states[:, place] == _POSITIVE))[own.is_known], rule)
            result[place] = Outcome(own.column, pc.if_else(stopped, 0.0, own.labels), own.weights * factors[:, place])
        return result

    def _weighed(self, splits: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the states with the implied zeros filled in, and the factor for each label's weight."""
        filled, factors = states.copy(), np.ones(states.shape)
        for place, before in self.steps.items():
            is_known, stopped = states[:, place] != _MISSING, filled[:, before] == _ZERO
            factors[:, place], filled[stopped, place] = factors[:, before] * is_known, _ZERO
            for split in np.unique(splits).tolist():
                wanted, share = self.known_shares.get((split, place), (1.0, 1.0))
                # Rows that have the label are used first, since the log's gaps may lie in particular kinds of row.
                if wanted <= share:
                    of_known, of_unknown = wanted / (share or 1), 0.0
                else:
                    of_known, of_unknown = 1.0, (wanted - share) / (1 - share)
                rows = stopped & (splits == split)
                factors[rows, place] = factors[rows, before] * np.where(is_known[rows], of_known, of_unknown)
        return filled, factors


def _share(is_known: np.ndarray, rows: np.ndarray) -> float:
    return float(rows @ is_known / rows.sum()) if rows.any() else 1.0
