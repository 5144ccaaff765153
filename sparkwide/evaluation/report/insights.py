"""Examines the model itself to find which features matter and what its wide part has learned."""

from collections.abc import Iterator
from typing import ClassVar

import pyarrow as pa
from pyspark.sql import SparkSession

from sparkwide.dataset.encoded import Encoded
from sparkwide.evaluation.report.hashed import sample_of
from sparkwide.evaluation.report.importance import importances, sampled_rows
from sparkwide.evaluation.report.weights import Strongest, strongest_weights
from sparkwide.inference.predictor import Predictor
from sparkwide.inference.scoring.outputs import Scorer
from sparkwide.models.bundle import Bundle, layers_file
from sparkwide.spark.arrow import map_each
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest, Record
from sparkwide.storage.migrations.model import insights_from_1


class FeatureInsight(Record):
    name: str
    encoding: str
    size: int
    """The number of table rows that the feature takes."""
    missing_rate: float
    unknown_rate: float | None
    """For a onehot feature, the share of held-out values that are not in its vocabulary."""
    collision_rate: float | None
    """For a hashed feature, the share of a sample's distinct values that have all their ids in common with another."""
    importance: float | None
    """The rise in the task's loss when the feature's values are shuffled among held-out rows."""


class Insights(Manifest):
    FILE: ClassVar[str] = "insights.json"
    MIGRATIONS = (insights_from_1,)

    model_id: str
    rows: int
    """The number of rows on which importance was measured."""
    features: list[FeatureInsight]
    """The features, with the most important first."""
    weights: Strongest | None
    """The strongest weights of the wide part, or None unless the model has a purely linear one."""


def gather(spark: SparkSession, bundle: Bundle, encoded: Encoded) -> Insights:
    """Computes the insights in Spark's tasks, so that the driver never loads the model."""
    rises = importances(spark, bundle, encoded) if sampled_rows(encoded) else {}

    def task(places: tuple[Scorer, Location]) -> Iterator[pa.RecordBatch]:
        scorer, data = places
        insights = examine(scorer.predictor, Location(scorer.root), Encoded.open(data), rises)
        yield pa.record_batch({"insights": [insights.model_dump_json()]})

    ((document,),) = map_each(
        spark, [(Scorer.of(bundle), encoded.root)], task, pa.schema({"insights": "string"})
    ).collect()
    return Insights.model_validate_json(document)


def examine(predictor: Predictor, model_root: Location, encoded: Encoded, rises: dict[str, float]) -> Insights:
    """Computes the insights in this process, given each feature's importance in `rises`.

    `model_root` is the complete bundle, because a predictor's copy of a remote one lacks the layers' weights.
    """
    encoder, data = predictor.encoder, encoded.manifest
    samples = {f.name: sample for f in encoder.features if (sample := sample_of(encoded, f))}
    features = [
        FeatureInsight(
            name=feature.name,
            encoding=feature.encoding,
            size=feature.size,
            missing_rate=data.profile[feature.name].missing_rate,
            unknown_rate=data.unknown_rates.get(feature.name),
            collision_rate=samples[feature.name].collision_rate if feature.name in samples else None,
            importance=rises.get(feature.name),
        )
        for feature in encoder.features
    ]
    return Insights(
        model_id=predictor.bundle.model_id,
        rows=sampled_rows(encoded),
        features=sorted(features, key=lambda feature: -(feature.importance or 0)),
        weights=strongest_weights(predictor.bundle, layers_file(model_root), samples),
    )
