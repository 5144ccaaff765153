"""Shuffles and samples rows, with a result that depends on the rows alone and not on how they were read."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.config import Job
from sparkwide.dataset.batch import LABEL
from sparkwide.dataset.encoded import REJECTED, SPLITS
from sparkwide.dataset.split import SPLIT, uniform
from sparkwide.sources.formats import PROBLEM

ORDER = "_sparkwide_order"
"""A hash of the whole row and its split. Being a function of the row, it is safe to partition by under task retries."""
ROW = "_sparkwide_row"
DROPPED = "dropped"

_ROWS_A_PARTITION, _MOST_PARTITIONS = 500_000, 20_000


def partitions_for(rows: int) -> int:
    """Not a matter of cores, since the number of partitions shapes the order of rows, and so the model."""
    return min(max(-(-rows // _ROWS_A_PARTITION), min(rows // 50_000, 4), 1), _MOST_PARTITIONS)


def arranged(frame: DataFrame, job: Job, partitions: int) -> DataFrame:
    """Numbers the rows, and moves those that are bad or not sampled into splits of their own.

    Draws go by a row's number, so that identical rows are sampled and shuffled independently.
    """
    numbered = (
        frame.repartition(partitions, ORDER)
        .sortWithinPartitions(ORDER)
        .withColumn(ROW, F.monotonically_increasing_id())
    )
    cases = [f"WHEN {PROBLEM} IS NOT NULL THEN '{REJECTED}'"]
    draw, sample = uniform(job.seed, 1, ROW), job.sample
    for split in SPLITS:
        kept = repr(getattr(sample, split))
        if split == "train" and sample.negatives < 1:
            kept += f" * if({LABEL} = 0, {sample.negatives!r}, 1)"
        if kept != "1.0":
            cases.append(f"WHEN {SPLIT} = '{split}' AND {draw} >= {kept} THEN '{DROPPED}'")
    return numbered.withColumn(SPLIT, F.expr(f"CASE {' '.join(cases)} ELSE {SPLIT} END"))


def shuffled(frame: DataFrame, job: Job) -> DataFrame:
    """By one number, which Spark sorts by radix."""
    return frame.sortWithinPartitions(F.expr(f"xxhash64({job.seed}, 2, {ROW})"))
