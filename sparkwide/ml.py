"""Offers sparkwide as an MLlib `Estimator` and `Model`, for use in a `Pipeline` or a `CrossValidator`."""

import json
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pyspark import ml
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasPredictionCol
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReader,
    MLWriter,
)
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.advice.choosing import completed
from sparkwide.config import Feature, Job
from sparkwide.config.loading import assign, with_settings
from sparkwide.dataset.stage import encode
from sparkwide.encodings.registry import ENCODINGS
from sparkwide.encodings.resolve import matches
from sparkwide.encodings.spec import HEAVY_WEIGHT
from sparkwide.inference.model import Model, load
from sparkwide.inference.scoring.outputs import named_targets
from sparkwide.models.bundle import Bundle
from sparkwide.pipeline import spark_for
from sparkwide.progress import log
from sparkwide.spark import session, sql
from sparkwide.storage.location import Location
from sparkwide.storage.publishing import publishing
from sparkwide.storage.workdir import Workdir
from sparkwide.training.cluster.stage import train

__all__ = ["SparkwideEstimator", "SparkwideModel"]

_BUNDLE = "bundle"
_SHORT = 1000  # A vector of up to this many elements can be stored dense.


class SparkwideEstimator(
    ml.Estimator["SparkwideModel"], HasPredictionCol, DefaultParamsReadable, DefaultParamsWritable
):
    """An MLlib estimator whose `fit` trains a job on a DataFrame and returns a `SparkwideModel`.

    Each fit encodes and trains in a new folder inside the job's workdir. Unless the job has a `split` section, a tenth
    of the rows is held out for early stopping, and there is no test split.

    A column of MLlib vectors is read as a bag of weighted ids. Give it the encoding "ids", or "vector" if it is dense.
    """

    job = Param[str](Params._dummy(), "job", "the job, as JSON", TypeConverters.toString)
    """The MLlib parameter that holds the job, as JSON text."""
    settings = Param[dict[str, Any]](Params._dummy(), "settings", 'changes to the job, such as {"model.hidden": [64]}')
    """The MLlib parameter that holds changes to the job by dotted key. Vary it in a parameter grid to tune the job."""

    def __init__(
        self, job: Job | None = None, *, settings: Mapping[str, Any] | None = None, predictionCol: str = "prediction"
    ) -> None:
        """Creates an estimator for `job`, which is trained on the fitted DataFrame instead of its own input.

        `settings` replaces the job's values by dotted key, such as `{"model.hidden": [64]}`. `predictionCol` names the
        column that the fitted model adds.
        """
        super().__init__()
        self._set(settings=dict(settings or {}), predictionCol=predictionCol)
        if job:
            self._set(job=json.dumps(job.settings()))

    def _fit(self, dataset: DataFrame) -> "SparkwideModel":
        document = {"split": {"test": 0}} | json.loads(self.getOrDefault(self.job))
        for key, value in self.getOrDefault(self.settings).items():
            assign(document, key, value)
        document.pop("encoded", None)  # Each fit encodes different rows.
        document["workdir"] += f"/fit-{uuid.uuid4().hex[:8]}"
        job = Job.of(**document)
        with spark_for(job, dataset.sparkSession) as spark:
            job = completed(spark, job, dataset)
            features = [x.model_dump(exclude_unset=True) | _vector_keys(dataset, x) for x in job.features]
            job = with_settings(job, {"features": features})
            whole = [pattern for feature in job.features if _takes_vectors(feature) for pattern in feature.columns]
            encode(spark, job, _unpacked(dataset, _bags(dataset, whole)))
            bundle = train(spark, job)
        workdir = Workdir.of(job.workdir)
        for folder in (workdir.encoded, workdir.checkpoints):  # A fit is never resumed, so it needs neither.
            folder.delete()
        return SparkwideModel(bundle.root.uri, predictionCol=self.getPredictionCol())


class SparkwideModel(ml.Model, HasPredictionCol, ml.util.MLReadable, ml.util.MLWritable):
    """An MLlib model whose `transform` returns a DataFrame with the predictions added in `predictionCol`.

    Saving it copies the bundle, so the saved model still works after the workdir is deleted.
    """

    def __init__(self, path: str, *, predictionCol: str = "prediction") -> None:
        """Opens the bundle or live pointer at `path`. `predictionCol` names the column that `transform` adds."""
        super().__init__()
        self._bundle = Bundle.open(Location.of(path))
        self._set(predictionCol=predictionCol)

    @property
    def model(self) -> Model:
        """The same model as a `sparkwide.Model`, for what MLlib does not offer, such as `predict` without Spark."""
        return load(self._bundle.root.uri)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        whole = [feature.columns[0] for feature in self._bundle.encoder.features if feature.TAKES_VECTORS]
        kept = {f"_sparkwide_vector_{index}": column for index, column in enumerate(_bags(dataset, whole))}
        added = named_targets(self._bundle.encoder, self.getPredictionCol())
        copied = sql.select(dataset, {hidden: sql.name(column) for hidden, column in kept.items()}, keep=True)
        unpacked = _unpacked(copied, kept.values())
        scored = Model(self._bundle).transform(unpacked, self.getPredictionCol())
        stand_ins = {column: hidden for hidden, column in kept.items()}
        return sql.select(scored, {c: stand_ins.get(c) or sql.name(c) for c in (*dataset.columns, *added)})

    def write(self) -> MLWriter:
        """Returns an MLlib writer whose `save(path)` stores the parameters and a copy of the bundle."""
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        """Returns an MLlib reader whose `load(path)` opens a saved `SparkwideModel`."""
        return _Reader()


class _Writer(MLWriter):
    def __init__(self, model: SparkwideModel) -> None:
        super().__init__()
        self._model = model

    def saveImpl(self, path: str) -> None:
        with publishing(Location.of(path) / _BUNDLE) as draft:
            self._model._bundle.root.copy_to(draft)
        DefaultParamsWriter.saveMetadata(self._model, path, _spark_of(self))


class _Reader(MLReader[Any]):
    def load(self, path: str) -> SparkwideModel:
        metadata = DefaultParamsReader.loadMetadata(path, _spark_of(self))
        model = SparkwideModel(str(Location.of(path) / _BUNDLE))._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(model, metadata)
        return model


def _spark_of(stage: MLWriter | MLReader[Any]) -> Any:
    """Returns the SparkContext, which Spark 3.5 requires here, or the session under Spark Connect, which has none."""
    return stage.sparkSession if session.is_remote(stage.sparkSession) else stage.sc


def _vector_columns(frame: DataFrame) -> list[str]:
    return [field.name for field in frame.schema if isinstance(field.dataType, VectorUDT)]


def _takes_vectors(feature: Feature) -> bool:
    return ENCODINGS[feature.encoding].TAKES_VECTORS


def _bags(frame: DataFrame, whole: list[str]) -> list[str]:
    """Returns the vector columns to read as bags: all except those that match a pattern in `whole`."""
    return [column for column in _vector_columns(frame) if not any(matches(column, pattern) for pattern in whole)]


def _vector_keys(frame: DataFrame, feature: Feature) -> dict[str, Any]:
    """Returns the keys that a feature over a vector column may leave out, such as its weights and its number of ids."""
    column = next((c for c in _vector_columns(frame) if any(matches(c, pattern) for pattern in feature.columns)), None)
    if column is None or _takes_vectors(feature):
        return {}
    example = frame.where(f"{sql.name(column)} IS NOT NULL").select(sql.name(column)).first()
    if example and len(example[0]) <= _SHORT and _holds_amounts(frame, feature, column):
        log.info('%r holds amounts of any size, so it gets the encoding "vector", which standardizes them.', column)
        return {"encoding": "vector"}
    size = {"buckets": len(example[0])} if example and feature.encoding == "ids" and not feature.buckets else {}
    return {"values": f"{column}_values"} | size


def _holds_amounts(frame: DataFrame, feature: Feature, column: str) -> bool:
    """Returns whether a vector column holds large values, as a VectorAssembler's output may.

    As the unscaled weights of a bag, such values would keep the model from learning.
    """
    if feature.encoding != "ids" or feature.model_fields_set - {"columns", "encoding", "name", "use"}:
        return False
    values = F.unwrap_udt(F.col(sql.name(column)))["values"]
    return bool(frame.where(F.exists(values, lambda x: F.abs(x) > HEAVY_WEIGHT)).select(F.lit(1)).head(1))


def _unpacked(frame: DataFrame, columns: Iterable[str]) -> DataFrame:
    """Replaces each vector column by its indices, and adds its values as the column `<column>_values`."""
    for column in columns:
        frame = frame.withColumn("_sparkwide_parts", F.unwrap_udt(F.col(sql.name(column))))
        ids = "coalesce(_sparkwide_parts.indices, transform(_sparkwide_parts.values, (value, place) -> place))"
        frame = sql.select(frame, {column: ids, f"{column}_values": "_sparkwide_parts.values"}, keep=True)
    return frame.drop("_sparkwide_parts")
