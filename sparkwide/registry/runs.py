"""Compares any two runs, in the way that the gate compares a candidate with the live model."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import SparkSession

from sparkwide.config import Model, Train
from sparkwide.dataset.recipe import effective, flat
from sparkwide.errors import JobError
from sparkwide.evaluation.metrics import Metrics
from sparkwide.models.bundle import Bundle
from sparkwide.registry.comparison import compare_labels
from sparkwide.registry.gate import predict_alike
from sparkwide.registry.unseen import scored_by_both


def settings_of(bundle: Bundle) -> dict[str, Any]:
    """Returns all the settings that shaped a model, by dotted key."""
    manifest = bundle.manifest
    rows = {
        key: value for key, value in effective(manifest.data.recipe.settings).items() if not key.startswith("features")
    }
    sections = {
        "features": {
            f.name: {"encoding": f.encoding} | f.given | manifest.feature_keys.get(f.name, {})
            for f in bundle.encoder.features
        },
        "model": Model().model_dump(mode="json") | manifest.model.model_dump(mode="json"),
        "optimizer": manifest.optimizer,
        "train": Train().learning(defaults=True) | manifest.train,
    }
    return rows | dict(flat(sections)) | {"train.init_from": manifest.parent}


def differing_settings(bundles: Sequence[Bundle]) -> dict[str, list[Any]]:
    """Returns each model's value for every setting in which they differ. None stands for a key that is absent."""
    each = list(map(settings_of, bundles))
    values = {key: [own.get(key) for own in each] for settings in each for key in settings}
    return {key: found for key, found in values.items() if any(value != found[0] for value in found)}


def measured_together(spark: SparkSession, first: Bundle, other: Bundle) -> tuple[dict[str, Metrics], Metrics]:
    """Measures both models on those held-out rows of `other` that `first` did not train on.

    In the result, `first` is called "live" and `other` is called "candidate".
    """
    job = other.manifest.data.recipe.job
    if not predict_alike(first.encoder, other.encoder):
        raise JobError(f"{other.root} has another task, other labels or other classes than {first.root}.")
    if not job.input.origin:
        raise JobError(f"compare reads the rows again, and {other.root} was trained on a DataFrame.")
    return compare_labels(scored_by_both(spark, job, other, first), other)
