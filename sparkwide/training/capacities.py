"""XLA compiles a step for fixed shapes, so unique ids and packed items are padded to a capacity.

One capacity for all steps would make each of them as slow as the largest. So steps are sorted into tiers by their size,
each four times the last, and a tier is compiled once it is needed. Tier 0 holds all ordinary steps.
"""

import numpy as np

_NEGLIGIBLE = 1024  # values, which cost less than a call of the step


class Capacities:
    def __init__(self) -> None:
        self.by_tier: dict[int, tuple[int, ...]] = {}
        self._ordinary = 0.0

    def fit(self, counts: np.ndarray) -> list[int]:
        """`counts` is [steps, arrays]. Makes room for each step, and returns its tier."""
        sizes = counts.sum(axis=1)
        self._ordinary = self._ordinary or 2 * np.sort(sizes)[len(sizes) // 2] + _NEGLIGIBLE
        tiers = np.ceil(np.log2(np.maximum(sizes / self._ordinary, 1)) / 2).astype(int)
        for tier in set(tiers.tolist()):
            needed = counts[tiers == tier].max(axis=0).tolist()
            before = self.by_tier.get(tier, [-1] * len(needed))
            self.by_tier[tier] = tuple(
                _grown(old, count, 1.5 if tier else 1.02) for old, count in zip(before, needed, strict=True)
            )
        return tiers.tolist()


def _grown(capacity: int, count: float, margin: float) -> int:
    """Each new capacity compiles the step again, so one that has to grow gets room to spare."""
    roomy = int(count * margin + 4 * count**0.5) // 64 * 64 + 64
    return capacity if count <= capacity else max(roomy, capacity * 9 // 8)
