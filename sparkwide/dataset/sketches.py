"""Holds small summaries of many values, which tasks make apart and which can be merged in any order."""

import numpy as np

_BITS = 11
REGISTERS = 1 << _BITS


def distinct_registers(keys: np.ndarray) -> np.ndarray:
    """Returns the HyperLogLog registers of some 64-bit hashes. Registers merge by their maximum.

    Flajolet et al., "HyperLogLog: The Analysis of a Near-Optimal Cardinality Estimation Algorithm", 2007.
    """
    # Only the least value in each register decides how many zeros it starts with.
    least = np.full(REGISTERS, 2**64 - 1, np.uint64)
    np.minimum.at(least, keys & (REGISTERS - 1), keys.view(np.uint64))
    ranks = 54 - np.frexp((least >> np.uint64(_BITS)).astype(np.float64))[1]
    return np.where(least == 2**64 - 1, 0, ranks).astype(np.uint8)


def distinct_count(registers: np.ndarray) -> int:
    """Estimates the number of distinct hashes behind these registers, to within about 2%."""
    estimate = 0.7213 / (1 + 1.079 / REGISTERS) * REGISTERS**2 / np.exp2(-registers.astype(np.float64)).sum()
    if estimate <= 2.5 * REGISTERS and (unused := np.count_nonzero(registers == 0)):
        estimate = REGISTERS * np.log(REGISTERS / unused)
    return round(estimate)
