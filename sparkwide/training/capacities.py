"""Chooses the capacities to which unique ids and packed items are padded, since XLA compiles a step for fixed shapes.

One capacity for all steps would make each of them as slow as the largest. So steps are sorted into tiers by their size,
each four times the last, and a tier is compiled once it is needed. Tier 0 holds all ordinary steps.
"""

import numpy as np

_NEGLIGIBLE = 1024  # This many values cost less than the call of the step itself.


class Capacities:
    def __init__(self) -> None:
        self.by_tier: dict[int, tuple[int, ...]] = {}
        self._ordinary = 0.0

    def fit(self, counts: np.ndarray) -> list[int]:
        """Grows the capacities until each step fits, and returns each step's tier. `counts` is [steps, arrays]."""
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
    """Returns a capacity that holds `count`. One that grows gets room to spare, since each change compiles again."""
    roomy = int(count * margin + 4 * count**0.5) // 64 * 64 + 64
    return capacity if count <= capacity else max(roomy, capacity * 9 // 8)
