"""Answers what encodings ask about the training rows, from the partitions' counts, sketches and first rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkwide.dataset.encoded import SAMPLE_ROWS, StoredFile, sample_of
from sparkwide.dataset.key_columns import KeyFormat
from sparkwide.dataset.key_files import COUNTED, counts_of
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.statistics import Statistics
from sparkwide.dataset.totals import Totals
from sparkwide.dataset.vocabularies import fit_vocabularies
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import FeatureSpec, LabelSums
from sparkwide.spark.arrow import spark_schema
from sparkwide.storage.location import File, Location


@dataclass
class StoredEvidence:
    """Implements `Evidence` on a run's partitions."""

    spark: SparkSession
    keys: KeyFormat
    encoder: Encoder
    files: Sequence[StoredFile]
    """The files of the training rows."""
    totals: Mapping[str, Totals]
    """The totals of each of the run's splits."""
    root: Location
    """The folder under which the vocabularies are written."""
    parent: Parent | None
    statistics: Statistics

    def distinct(self, feature: FeatureSpec) -> int:
        if self.keys.needs[feature.name] == "exact distinct":
            return self._exactly_distinct.get(feature.stored, 0)
        return self.totals["train"].distinct(feature.name)

    def sample(self, feature: FeatureSpec) -> np.ndarray:
        return self._sample[feature.stored].to_numpy(zero_copy_only=False)

    def span(self, feature: FeatureSpec) -> tuple[int, int]:
        ends = [end for totals in self.totals.values() for end in totals.spans.get(feature.name, ())]
        return int(min(ends, default=0)), int(max(ends, default=0))

    def vocabulary(self, feature: FeatureSpec) -> int:
        return self._vocabulary_sizes.get(feature.stored, 0)

    def label_totals(self, feature: FeatureSpec) -> LabelSums:
        return self._label_totals[feature.stored]

    @cached_property
    def _label_totals(self) -> dict[str, LabelSums]:
        return self.statistics.fit(self.spark)

    @cached_property
    def _exactly_distinct(self) -> dict[str, int]:
        if not (folders := dict.fromkeys(file.location.parent for file in self._counts)):
            return {}
        counts = self.spark.read.schema(spark_schema(COUNTED)).parquet(*(x.for_spark_reader for x in folders))
        wanted = counts.where(F.col("feature").isin([f.stored for f in self.keys.needing("exact distinct")]))
        return dict(map(tuple, wanted.groupBy("feature").agg(F.count_distinct("key")).collect()))

    @cached_property
    def _sample(self) -> pa.RecordBatch:
        return sample_of(self.files, [f.stored for f in self.keys.needing("sample")], SAMPLE_ROWS)

    @cached_property
    def _vocabulary_sizes(self) -> dict[str, int]:
        return fit_vocabularies(self.spark, self._counts, self.encoder, self.root, self.parent)

    @cached_property
    def _counts(self) -> list[File]:
        """The files of the training rows' key counts.

        All features share one long table, so that a thousand of them make no larger a query than one.
        """
        wanted = dict.fromkeys(counts_of(file.location) for file in self.files)
        folders = dict.fromkeys(file.parent for file in wanted)
        return [file for folder in folders for file in folder.files() if file.location in wanted]
