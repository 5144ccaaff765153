"""The evaluate stage."""

from functools import reduce

import pyarrow.csv
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.artifacts.location import Location
from sparkwide.artifacts.manifests import Manifest, fingerprint
from sparkwide.artifacts.publishing import publishing
from sparkwide.config import Job
from sparkwide.encode.parquet import read_split
from sparkwide.encode.values import text
from sparkwide.errors import JobError
from sparkwide.evaluate.curves import Curves, score_histograms
from sparkwide.evaluate.metrics import Metrics, beats_baseline, class_confusion, loss_of, measure
from sparkwide.features.batch import CARRIED
from sparkwide.features.resolve import find_column
from sparkwide.progress import log
from sparkwide.score import udf
from sparkwide.spark import session, sql
from sparkwide.store.bundle import Bundle
from sparkwide.store.encoded import HELD_OUT, Encoded
from sparkwide.store.training import Training


class Evaluation(Manifest):
    fingerprint: str
    model_id: str
    metrics: dict[str, Metrics]
    curves: dict[str, Curves]


def evaluate(spark: SparkSession, job: Job, *, force: bool = False) -> Evaluation:
    training = Training.of(job)
    bundle, workdir = training.model(), training.workdir
    identity = fingerprint(bundle.model_id, job.evaluate)
    evaluation = None if force else Evaluation.find(workdir.evaluation)
    if evaluation and evaluation.fingerprint == identity:
        log.info("evaluate: up to date")
    else:
        with publishing(workdir.evaluation) as draft, session.settings(spark, udf.SETTINGS):
            metrics, curves = _evaluate(spark, job, training.encoded, bundle, draft)
            evaluation = Evaluation(fingerprint=identity, model_id=bundle.model_id, metrics=metrics, curves=curves)
            evaluation.write(draft)
    workdir.metrics_json.write_json(evaluation.metrics)
    for split, figures in evaluation.metrics.items():
        if beats_baseline(figures) is False:
            log.warning(
                "On %s the model is no better than the constant predictor: %s %.4f against %.4f. "
                "Check the features, the learning rate and l1.", split, *loss_of(figures),
            )  # fmt: skip
    return evaluation


def _evaluate(
    spark: SparkSession, job: Job, encoded: Encoded, bundle: Bundle, draft: Location
) -> tuple[dict[str, Metrics], dict[str, Curves]]:
    if not (splits := [split for split in HELD_OUT if encoded.rows(split)]):
        raise JobError("There are no valid or test rows to evaluate. Set split.valid or split.test.")
    held_out = reduce(
        DataFrame.unionByName,
        [read_split(spark, encoded, split).withColumn("split", F.lit(split)) for split in splits],
    )
    kept = ["split", "label", "weight", *([CARRIED] if CARRIED in held_out.columns else [])]
    predictions = held_out.select(*kept, udf.of_stored(bundle).alias("prediction"))
    predictions.write.parquet((draft / "predictions").for_spark)
    rows = _for_metrics(spark.read.schema(predictions.schema).parquet((draft / "predictions").for_spark_reader), job)

    target, settings = bundle.encoder.target, job.evaluate
    found = measure(rows, target, encoded.manifest.label_mean, settings.slices, settings.max_slice_values)
    metrics, curves = {split: found[split] for split in splits}, {}
    for split, matrix in class_confusion(rows, target).items() if target.classes else ():
        metrics[split] |= {"classes": target.classes, "confusion_matrix": matrix}
    for split, histogram in score_histograms(rows).items() if target.task == "binary" else ():
        metrics[split]["confusion_matrix"], curves[split] = histogram.confusion_matrix(), histogram.curves()
        with (draft / f"thresholds-{split}.csv").create() as file:
            pyarrow.csv.write_csv(histogram.thresholds(), file)
    return metrics, curves


def _for_metrics(predictions: DataFrame, job: Job) -> DataFrame:
    def as_text(wanted: str) -> str:
        fields = predictions.select(f"{CARRIED}.*").schema
        column = find_column(wanted, fields.names, "evaluate")
        return text(f"{CARRIED}.{sql.name(column)}", fields[column].dataType, column)

    columns = {"label": "CAST(label AS DOUBLE)", "weight": "CAST(weight AS DOUBLE)"}
    columns["slices"] = f"array({', '.join(map(as_text, job.evaluate.slices))})"
    if job.evaluate.group:
        columns["group"] = as_text(job.evaluate.group)
    return sql.select(predictions, columns, keep=True)
