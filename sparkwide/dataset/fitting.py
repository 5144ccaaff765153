"""Fits an encoder to the training split. What an earlier encoder settled stays as it is."""

import math
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.config import Job
from sparkwide.dataset.arrange import ROW
from sparkwide.dataset.batch import LABEL, WEIGHT, Block
from sparkwide.dataset.measures import IN_TRAIN, KEPT, Measures
from sparkwide.dataset.split import uniform
from sparkwide.dataset.vocabularies import fit_vocabularies
from sparkwide.encodings.arrow import id_outside
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import split_hash_width
from sparkwide.encodings.scaling import DEFAULT_BUCKETS, fit_edges, fit_scaling
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import DataError, JobError
from sparkwide.spark import sql
from sparkwide.storage.location import Location
from sparkwide.tasks import Target
from sparkwide.tasks.binary import Binary
from sparkwide.tasks.multiclass import Multiclass
from sparkwide.tasks.regression import Regression

MAX_CLASSES = 1000
SAMPLE_ROWS = 100_000
_LARGEST_HASH = 50_000_000


def needs_a_look(encoder: Encoder) -> bool:
    """Whether ids depend on the data. If not, rows go from the source to Parquet in one pass."""
    unsized = any(not f.buckets and f.encoding not in ("numeric", "ids") for f in encoder.features)
    open_base = any(f.first_id is None for f in encoder.features)
    return unsized or open_base or bool(encoder.vocabularies) or encoder.target.task == "multiclass"


def fit_ids(
    rows: DataFrame, job: Job, encoder: Encoder, found: Measures, root: Location, earlier: Location | None
) -> Encoder:
    train = rows.where(IN_TRAIN)
    unsized = [f for f in encoder.features if not f.buckets and f.owner == f.name]
    changes: dict[str, dict[str, Any]] = {}
    if hashed := [f for f in unsized if f.encoding in ("hash", "split_hash")]:
        for feature, distinct in zip(hashed, _distinct(train, encoder, hashed), strict=True):
            is_split = feature.encoding == "split_hash"
            changes[feature.name] = {
                "buckets": split_hash_width(distinct, feature.name) if is_split else hash_buckets(distinct)
            }
    if binned := [f for f in unsized if f.encoding == "bucketize"]:
        sample = train.where(f"{uniform(job.seed, 3, ROW)} < {SAMPLE_ROWS / found['train']!r}")
        table = sql.collect_arrow(sample.select(*(feature.stored for feature in binned)))
        for feature in binned:
            edges = fit_edges(table[feature.stored].to_numpy(), feature.settings.buckets or DEFAULT_BUCKETS)
            changes[feature.name] = {"edges": edges, "buckets": len(edges) + 1}
    if encoder.vocabularies:
        changes |= {name: {"buckets": size} for name, size in fit_vocabularies(train, encoder, root, earlier).items()}
    encoder = encoder.with_features(changes)
    return (
        encoder.changed(targets=(_classes(rows, encoder.target),)) if encoder.target.task == "multiclass" else encoder
    )


def hash_buckets(distinct: int) -> int:
    """Few values get much room, since one collision among them costs the most."""
    return min(max(1024, min(16 * distinct, 32_768), 4 * distinct), _LARGEST_HASH)


def fit_shapes(encoder: Encoder, found: Measures) -> Encoder:
    changes: dict[str, dict[str, Any]] = {feature.name: {} for feature in encoder.features}
    for feature in (f for f in encoder.features if f.is_bag):
        # Places that are fields, and histories that belong together, keep the width that the job gives.
        exact = feature.pooling() == "concat" or feature.settings.share
        longest = max(found[f"{feature.stored}_width"] or 0, feature.width)
        changes[feature.name]["width"] = (exact and feature.settings.max_length) or longest
    for owner in (f for f in encoder.features if f.encoding == "ids" and f.owner == f.name):
        ends = [found[f"{f.stored}_{end}"] for f in encoder.features if f.owner == owner.name for end in ("min", "max")]
        seen = [end for end in ends if end is not None] or [0]
        first = min(min(seen), 1) if owner.first_id is None else owner.first_id
        buckets = owner.settings.buckets or max(owner.buckets, max(seen) - first + 1)
        changes[owner.name] |= {"first_id": first, "buckets": buckets}
        if max(seen) - first >= buckets:
            raise id_outside(owner.changed(**changes[owner.name]), max(seen))
    return encoder.with_features(changes)


def fit_scalings(encoder: Encoder, sample: Block) -> Encoder:
    """Numbers are stored raw and scaled in the network, so this can wait until the rows are written."""
    return encoder.with_features(
        {
            feature.name: {"scaling": fit_scaling(sample.rows.numbers[:, column], feature.settings.transform)}
            for column, feature in enumerate(encoder.numbers)
            if feature.scaling is None
        }
    )


def label_mean(job: Job, found: Measures) -> float | None:
    """As it would be without the sampling of negatives."""
    if job.label.task == "multiclass":
        return None
    mean = found["label"] / found["weight"]
    if job.label.task == "regression":
        return mean
    if not 0 < mean < 1:
        advice = "Check label.positive" if job.label.positive else "Check the label and [split]"
        raise DataError(
            f"{job.label.column!r} has one class only in training: all {'positive' if mean else 'negative'}. {advice}."
        )
    return mean / (mean + (1 - mean) / (job.sample.negatives * job.sample.source_negatives))


def fit_prior(job: Job, target: Target, found: Measures) -> Target:
    mean = label_mean(job, found)
    if target.prior or mean is None:
        return target
    if target.task == "binary":
        return Binary(prior=(math.log(mean / (1 - mean)),))
    if not job.label.standardize:
        return Regression(prior=(0.0,))
    return Regression(prior=(mean,), deviation=found["deviation"] or 1.0)


def _distinct(train: DataFrame, encoder: Encoder, owners: list[FeatureSpec]) -> list[int]:
    """Within a few percent. Members that share ids add up."""
    members = [f for f in encoder.features if encoder.by_name[f.owner] in owners]
    estimate = "approx_count_distinct({}, 0.02)".format
    singles = [f for f in members if not f.is_bag]
    counts = (
        dict(
            zip(
                [f.name for f in singles],
                train.selectExpr(*(estimate(f.stored) for f in singles)).first() or (),
                strict=True,
            )
        )
        if singles
        else {}
    )
    for bag in (f for f in members if f.is_bag):
        counts[bag.name] = (
            train.selectExpr(f"explode({bag.stored}) AS item").selectExpr(estimate("item")).collect()[0][0]
        )
    for feature in (f for f in owners if f.encoding == "split_hash"):  # its width follows from the exact count
        counts[feature.name] = train.selectExpr(f"count(DISTINCT {feature.stored})").collect()[0][0]
    return [sum(counts[f.name] for f in members if f.owner == owner.name) for owner in owners]


def _classes(rows: DataFrame, target: Target) -> Target:
    in_train = F.expr(f"sum(if({IN_TRAIN}, {WEIGHT}, 0))")
    weights = dict(map(tuple, rows.where(KEPT).groupBy(LABEL).agg(in_train).limit(MAX_CLASSES + 1).collect()))
    if len(weights) > MAX_CLASSES:
        raise JobError(f'The label has more than {MAX_CLASSES:,} classes. For a number, set label.task = "regression".')
    if target.classes:
        if new := sorted(weights.keys() - set(target.classes)):
            raise JobError(f"The label has the new class {new[0]!r}, which a warm start cannot add. Start cold.")
        return target
    if len(weights) < 2:
        raise DataError("The label has one class only, so there is nothing to learn. Check label.column.")
    whole = Multiclass(classes=tuple(weights)).whole_classes
    classes = tuple(sorted(weights, key=int) if whole else sorted(weights))
    shares = np.array([weights[name] for name in classes], np.float64) + 0.5
    return Multiclass(classes=classes, prior=tuple(np.log(shares / shares.sum())))
