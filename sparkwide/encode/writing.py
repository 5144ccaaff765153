"""Writes the splits as Parquet, and lists what was written."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from sparkwide.artifacts.location import File, Location
from sparkwide.encode.split import SPLIT
from sparkwide.store.encoded import SPLITS, Part

# A row group is what a reader holds and shuffles, so it is small. Ids gain little from a dictionary.
_OPTIONS = {
    "compression": "lz4_raw",  # as small as Snappy, and read in a third of the time
    "parquet.block.size": str(4 << 20),
    "parquet.enable.dictionary": "false",
    "parquet.column.statistics.enabled": "false",  # of shuffled rows, they would never spare a read
    "parquet.size.statistics.enabled": "false",
    "parquet.page.write-checksum.enabled": "true",
}


def write_splits(rows: DataFrame, root: Location) -> dict[str, tuple[Part, ...]]:
    """One job writes all splits. Their folders then get the names that the manifest promises."""
    partitioned = root / "partitioned"
    rows.withColumnRenamed(SPLIT, "split").write.partitionBy("split").options(**_OPTIONS).parquet(partitioned.for_spark)
    parts = {}
    with ThreadPoolExecutor(16) as threads:
        for split in SPLITS:
            (root / split).make_folder()
            files = [f for f in (partitioned / f"split={split}").files() if f.location.name.endswith(".parquet")]
            targets = [root / split / f"part-{index:05d}.parquet" for index in range(len(files))]
            parts[split] = tuple(threads.map(_settle, files, targets))
    partitioned.delete()
    return parts


def _settle(file: File, target: Location) -> Part:
    file.location.move_to(target)
    with target.open() as source:
        footer = pq.read_metadata(source)
    row_groups = tuple(footer.row_group(index).num_rows for index in range(footer.num_row_groups))
    return Part(name=target.name, size=file.size, row_groups=row_groups)
