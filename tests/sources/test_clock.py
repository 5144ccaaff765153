import numpy as np
import pytest

from sparkwide.sources.clock import Clock

DAY, MARCH = 86_400, 1_772_323_200  # The first of March 2026, in seconds since 1970.


@pytest.mark.parametrize(
    ("usual", "as_of", "plausible", "absurd"),
    [
        ((MARCH, MARCH + DAY), None, [MARCH - 300 * DAY, MARCH + 300 * DAY], [0, MARCH + 800 * DAY]),
        ((MARCH, MARCH + DAY), "2026-03-01", [MARCH - 300 * DAY, MARCH + 2 * DAY], [0, MARCH + 5 * DAY]),
        ((1e3 * MARCH, 1e3 * (MARCH + DAY)), "2026-03-01", [1e3 * (MARCH + 2 * DAY)], [MARCH, 1e3 * (MARCH + 5 * DAY)]),
        ((MARCH, MARCH + DAY), "2013-10-14", [MARCH + 300 * DAY], [0]),
        ((20261201, 20261231), None, [20270101, 20250101], [0, 99991231]),
        ((3, 3), None, [0, 4, 1000], []),
    ],
)
def test_only_times_far_from_all_others_are_absurd(usual, as_of, plausible, absurd):
    clock = Clock("at", is_numeric=True, time_format=None).fitted(np.linspace(*usual, 100), as_of)
    assert clock.is_absurd(np.array(plausible + absurd)).tolist() == [False] * len(plausible) + [True] * len(absurd)
