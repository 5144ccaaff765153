"""The process from which local Spark forks its Python workers."""

import gc
import os
import sys

import numpy as np
import pytest

from sparkwide.spark.arrow import in_tasks


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers preloaded")
def test_workers_start_with_what_tasks_need_and_draw_numbers_of_their_own(spark):
    def look():
        return os.getpid(), gc.get_freeze_count(), np.random.random()

    processes, frozen, draws = zip(*in_tasks(spark, 3, look, barrier=True), strict=True)
    assert len(set(processes)) == len(set(draws)) == 3
    assert min(frozen) > 0
