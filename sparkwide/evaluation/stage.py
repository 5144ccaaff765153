"""Runs the evaluate stage, which measures the trained model on the held-out splits."""

from typing import Any

import pyarrow.csv
from pyspark.sql import SparkSession

from sparkwide.config import Job
from sparkwide.dataset.encoded import HELD_OUT, Encoded
from sparkwide.errors import JobError
from sparkwide.evaluation.confusion import MOST_CLASSES, cells_of, class_confusion, folded
from sparkwide.evaluation.curves import Curves, score_histograms
from sparkwide.evaluation.judging import cautions, each_label, is_below_baseline, loss_of, shortage
from sparkwide.evaluation.lists import coverage, judge_held_out
from sparkwide.evaluation.metrics import Metrics, measure, of_no_rows, with_labels
from sparkwide.evaluation.predictions import of_label, predict_held_out
from sparkwide.models.bundle import Bundle
from sparkwide.progress import log
from sparkwide.storage.claims import claiming
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.storage.publishing import publishing
from sparkwide.training.plan import Training, TrainingReport


class Evaluation(Manifest):
    fingerprint: str
    model_id: str
    metrics: dict[str, Metrics]
    curves: dict[str, Curves]
    """The curves of each binary label. A key is the split's name followed by the label's `Target.suffix`."""


@claiming("evaluate")
def evaluate(spark: SparkSession, job: Job, *, force: bool = False) -> Evaluation:
    training = Training.of(job)
    bundle, workdir = training.model(), training.workdir
    identity = fingerprint(bundle.model_id, job.evaluate)
    evaluation = None if force else Evaluation.find(workdir.evaluation)
    if evaluation and evaluation.fingerprint == identity:
        log.info("evaluate: up to date")
    else:
        with publishing(workdir.evaluation) as draft:
            metrics, curves = _evaluate(spark, job, training.encoded, bundle.as_judged(workdir), draft)
            evaluation = Evaluation(fingerprint=identity, model_id=bundle.model_id, metrics=metrics, curves=curves)
            evaluation.write(draft)
    workdir.metrics_json.write_json(evaluation.metrics)
    report = about(bundle, workdir.train_json)
    for caution in cautions(job, evaluation.metrics, TrainingReport(**report) if report else None):
        log.warning("%s", caution)
    for split, figures in each_label(evaluation.metrics).items():
        if not (shortage(figures) or loss_of(figures)[1] is None or is_below_baseline(figures)):
            log.warning(
                "On %s the model is no better than %s: %s %.4f against %.4f. Check the features, the learning rate "
                "and l1.", split, bundle.encoder.target.BASELINE, *loss_of(figures),
            )  # fmt: skip
    return evaluation


def about(bundle: Bundle, file: Location) -> dict[str, Any] | None:
    """Returns the JSON that a stage wrote in this file, or None if it is absent or describes another model."""
    document = file.read_json() if file.exists() else {}
    return document if document.get("model_id") == bundle.model_id else None


def _evaluate(
    spark: SparkSession, job: Job, encoded: Encoded, bundle: Bundle, draft: Location
) -> tuple[dict[str, Metrics], dict[str, Curves]]:
    if not (splits := [split for split in HELD_OUT if encoded.rows(split)]):
        raise JobError("There are no valid or test rows to evaluate. Set split.valid or split.test.")
    encoder, judge = bundle.encoder, judge_held_out if bundle.encoder.target.RECOMMENDS else predict_held_out
    every = judge(spark, job, encoded, bundle, draft / "predictions")
    settings, curves = job.evaluate, {}
    metrics: dict[str, dict[str, Metrics]] = {split: {} for split in splits}
    for target in encoder.targets:
        rows = of_label(every, encoder, target, ["prediction"])
        constant = encoded.manifest.label_mean_of(target)
        found = measure(
            rows, target.cut_at(settings.k), constant, settings.slices, settings.max_slice_values, settings.k
        )
        for split, share in coverage(rows, bundle).items() if target.RECOMMENDS else ():
            found[split][f"coverage@{settings.k}"] = share
        if job.history and job.history.negatives:
            found = {split: own | {"sampled_negatives": job.history.negatives} for split, own in found.items()}
        for split, matrix in class_confusion(rows, target).items() if target.classes else ():
            found[split] |= folded(matrix, target.classes, MOST_CLASSES)
            with (draft / f"confusion{target.suffix}-{split}.csv").create() as file:
                pyarrow.csv.write_csv(cells_of(matrix, target.classes), file)
        for split, histogram in score_histograms(rows).items() if target.RANKS else ():
            found[split]["confusion_matrix"] = histogram.confusion_matrix()
            curves[split + target.suffix] = histogram.curves(min(found[split]["support"].values()))
            with (draft / f"thresholds{target.suffix}-{split}.csv").create() as file:
                pyarrow.csv.write_csv(histogram.thresholds(), file)
        for split in splits:
            metrics[split][target.column] = found.get(split) or of_no_rows(target)
    return {split: with_labels(metrics[split], listed=encoder.lists_labels) for split in splits}, curves
