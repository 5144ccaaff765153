"""Answers what encodings ask about the training rows, with one Spark job for each kind of question."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.dataset.encoded import SAMPLE_ROWS, first_rows
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.parquet import read_file
from sparkwide.dataset.statistics import Statistics
from sparkwide.dataset.totals import Totals
from sparkwide.dataset.vocabularies import fit_vocabularies
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import FeatureSpec, LabelSums, Need
from sparkwide.spark.arrow import map_each
from sparkwide.storage.location import Location
from sparkwide.values.text import hashes

_COUNTS = pa.schema({"feature": pa.string(), "key": pa.int64(), "value": pa.string(), "count": pa.int64()})


@dataclass
class TokenFiles:
    """Implements `Evidence` on the shuffled files of tokens."""

    spark: SparkSession
    encoder: Encoder
    files: Sequence[Location]
    totals: Totals
    root: Location
    """The folder under which the vocabularies are written."""
    parent: Parent | None
    statistics: Statistics

    def distinct(self, feature: FeatureSpec) -> int:
        return self._distinct.get(feature.stored, 0)

    def sample(self, feature: FeatureSpec) -> np.ndarray:
        return self._sample[feature.stored].to_numpy(zero_copy_only=False)

    def span(self, feature: FeatureSpec) -> tuple[int, int]:
        return self.totals.spans.get(feature.name, (0, 0))

    def vocabulary(self, feature: FeatureSpec) -> int:
        return self._vocabulary_sizes.get(feature.stored, 0)

    def label_totals(self, feature: FeatureSpec) -> LabelSums:
        return self._label_totals[feature.stored]

    @cached_property
    def _label_totals(self) -> dict[str, LabelSums]:
        return self.statistics.fit(self.spark)

    @cached_property
    def _distinct(self) -> dict[str, int]:
        ways: dict[Need, str] = {
            "distinct": "approx_count_distinct(key, 0.02)",
            "exact distinct": "count(DISTINCT key)",
        }
        asked = (
            self._counts(need).groupBy("feature").agg(F.expr(way)) for need, way in ways.items() if self._with(need)
        )
        return {feature: count for frame in asked for feature, count in frame.collect()}

    @cached_property
    def _sample(self) -> pa.RecordBatch:
        return first_rows(self._training_files, [f.stored for f in self._with("sample")], SAMPLE_ROWS)

    @cached_property
    def _vocabulary_sizes(self) -> dict[str, int]:
        return fit_vocabularies(self._counts("vocabulary"), self.encoder, self.root, self.parent)

    @property
    def _training_files(self) -> list[Location]:
        return [file for file in self.files if file.parent.name == "train"]

    def _with(self, need: Need) -> list[FeatureSpec]:
        return [f for f in self.encoder.features if self.encoder.by_name[f.owner].needs == need]

    def _counts(self, need: Need) -> DataFrame:
        """Returns the token counts of each batch, for the features that have this need.

        All features share one long table, so that a thousand of them make no larger a query than one.
        """
        owners = {f.stored: self.encoder.by_name[f.owner].stored for f in self._with(need)}
        return map_each(self.spark, self._training_files, partial(_count, owners), _COUNTS)


def _count(owners: dict[str, str], file: Location) -> Iterator[pa.RecordBatch]:
    for batch in read_file(file, list(owners)):
        for column, owner in owners.items():
            tokens = batch[column].flatten() if pa.types.is_list(batch[column].type) else batch[column]
            values, counts = tokens.drop_null().value_counts().flatten()
            keys, texts = (hashes(values), values) if values.type == pa.string() else (values, pa.nulls(len(values)))
            yield pa.record_batch([pa.repeat(owner, len(keys)), keys, texts.cast(pa.string()), counts], _COUNTS)
