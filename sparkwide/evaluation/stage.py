"""The evaluate stage."""

import pyarrow.csv
from pyspark.sql import SparkSession

from sparkwide.config import Job
from sparkwide.dataset.encoded import HELD_OUT, Encoded
from sparkwide.errors import JobError
from sparkwide.evaluation.curves import Curves, score_histograms
from sparkwide.evaluation.metrics import Metrics, beats_baseline, class_confusion, loss_of, measure
from sparkwide.evaluation.predictions import predict_held_out
from sparkwide.models.bundle import Bundle
from sparkwide.progress import log
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest, fingerprint
from sparkwide.storage.publishing import publishing
from sparkwide.training.plan import Training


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
        with publishing(workdir.evaluation) as draft:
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
    rows = predict_held_out(spark, job, encoded, bundle, draft / "predictions")

    target, settings = bundle.encoder.target, job.evaluate
    found = measure(rows, target, encoded.manifest.label_mean, settings.slices, settings.max_slice_values)
    metrics, curves = {split: found[split] for split in splits}, {}
    for split, matrix in class_confusion(rows, target).items() if target.classes else ():
        metrics[split] |= {"classes": target.classes, "confusion_matrix": matrix}
    for split, histogram in score_histograms(rows).items() if target.RANKS else ():
        metrics[split]["confusion_matrix"], curves[split] = histogram.confusion_matrix(), histogram.curves()
        with (draft / f"thresholds-{split}.csv").create() as file:
            pyarrow.csv.write_csv(histogram.thresholds(), file)
    return metrics, curves
