"""The held-out rows with their predictions."""

from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.config import Job
from sparkwide.dataset.batch import PASSTHROUGH
from sparkwide.dataset.encoded import HELD_OUT, Encoded
from sparkwide.dataset.parquet import read_split
from sparkwide.dataset.values import text
from sparkwide.encodings.resolve import find_column
from sparkwide.inference.scoring import udf
from sparkwide.models.bundle import Bundle
from sparkwide.spark import sql
from sparkwide.storage.location import Location


def predict_held_out(spark: SparkSession, job: Job, encoded: Encoded, bundle: Bundle, folder: Location) -> DataFrame:
    """Saved in `folder`: `split`, `label`, `weight`, `prediction`, the texts in `slices`, and perhaps `group`."""
    splits = [split for split in HELD_OUT if encoded.rows(split)]
    held_out = reduce(
        DataFrame.unionByName,
        [read_split(spark, encoded, split).withColumn("split", F.lit(split)) for split in splits],
    )
    kept = ["split", "label", "weight", *([PASSTHROUGH] if PASSTHROUGH in held_out.columns else [])]
    predictions = held_out.select(*kept, udf.of_stored(bundle).alias("prediction"))
    predictions.write.parquet(folder.for_spark)
    return _for_metrics(spark.read.schema(predictions.schema).parquet(folder.for_spark_reader), job)


def _for_metrics(predictions: DataFrame, job: Job) -> DataFrame:
    def as_text(wanted: str) -> str:
        fields = predictions.select(f"{PASSTHROUGH}.*").schema
        column = find_column(wanted, fields.names, "evaluate")
        return text(f"{PASSTHROUGH}.{sql.name(column)}", fields[column].dataType, column)

    columns = {"label": "CAST(label AS DOUBLE)", "weight": "CAST(weight AS DOUBLE)"}
    columns["slices"] = f"array({', '.join(map(as_text, job.evaluate.slices))})"
    if job.evaluate.group:
        columns["group"] = as_text(job.evaluate.group)
    return sql.select(predictions, columns, keep=True)
