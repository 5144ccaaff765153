"""The encoded splits as Parquet, which Spark writes and reads back."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from sparkwide.dataset.encoded import SPLITS, Encoded, Part
from sparkwide.dataset.split import SPLIT
from sparkwide.spark import session
from sparkwide.storage.location import File, Location

# A row group is what a reader holds and shuffles, so it is small. Ids gain little from a dictionary.
_OPTIONS = {
    "compression": "lz4_raw",  # as small as Snappy, and read in a third of the time
    "parquet.block.size": str(4 << 20),
    "parquet.enable.dictionary": "false",
    "parquet.column.statistics.enabled": "false",  # of shuffled rows, they would never spare a read
    "parquet.size.statistics.enabled": "false",
    "parquet.page.write-checksum.enabled": "true",
}
_A_FILE_OPEN_FOR_EACH_SPLIT = {"spark.sql.maxConcurrentOutputFileWriters": "4"}  # or Spark sorts the rows by split


def write_splits(rows: DataFrame, root: Location) -> dict[str, tuple[Part, ...]]:
    """One job writes all splits. Their folders then get the names that the manifest promises."""
    partitioned = root / "partitioned"
    writer = rows.withColumnRenamed(SPLIT, "split").write.partitionBy("split").options(**_OPTIONS)
    with session.settings(rows.sparkSession, _A_FILE_OPEN_FOR_EACH_SPLIT):
        writer.parquet(partitioned.for_spark)
    parts = {}
    with ThreadPoolExecutor(16) as threads:
        for split in SPLITS:
            (root / split).make_folder()
            files = [f for f in (partitioned / f"split={split}").files() if f.location.name.endswith(".parquet")]
            targets = [root / split / f"part-{index:05d}.parquet" for index in range(len(files))]
            parts[split] = tuple(threads.map(_settle, files, targets))
    partitioned.delete()
    return parts


def read_split(spark: SparkSession, encoded: Encoded, split: str) -> DataFrame:
    encoded.verify(split)
    reader = spark.read.option("parquet.page.verify-checksum.enabled", "true")
    return reader.parquet(*(file.for_spark_reader for file in encoded.files(split)))


def _settle(file: File, target: Location) -> Part:
    file.location.move_to(target)
    with target.open() as source:
        footer = pq.read_metadata(source)
    row_groups = tuple(footer.row_group(index).num_rows for index in range(footer.num_row_groups))
    return Part(name=target.name, size=file.size, row_groups=row_groups)
