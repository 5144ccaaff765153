"""Collects counts and statistics about the rows in the writing tasks.

The totals of several tasks can be added together, and they hold nothing for each single row.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Job
from sparkwide.dataset.encoded import ParquetFile
from sparkwide.dataset.shuffle import ORDER
from sparkwide.dataset.survey import Survey
from sparkwide.encodings.encoder import Encoder
from sparkwide.tasks import LabelTotals, Target
from sparkwide.tasks.multiclass import MAX_CLASSES
from sparkwide.values.lists import lengths_of


@dataclass
class Totals:
    counts: Counter[str] = field(default_factory=Counter)
    """The number of rows read, by destination."""
    files: list[tuple[str, ParquetFile]] = field(default_factory=list)
    """The written files, each paired with its split."""
    labels: dict[str, list[tuple[int, float, float, float, float]]] = field(default_factory=dict)
    """By label, one tuple for each training batch: count, weight, and the weighted mean, variance and exposure."""
    classes: dict[str, dict[str, float]] = field(default_factory=dict)
    """By label, the total weight of each class in the training rows."""
    largest_group: int = 0
    largest_training_group: int = 0
    longest: dict[str, int] = field(default_factory=dict)
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)
    cut: Counter[str] = field(default_factory=Counter)
    test_digest: int = 0
    survey: Survey = field(default_factory=Survey)

    @classmethod
    def of(cls, encoder: Encoder, split: str, rows: pa.RecordBatch) -> "Totals":
        """Returns the totals of one batch of a split.

        Bag widths and id ranges come from all splits, because every split must fit them and they teach the model
        nothing.
        """
        totals = cls(largest_group=encoder.batching.largest_group(rows))
        for target in encoder.targets:
            totals._add_labels(encoder, target, split, rows)
        if split == "train":
            totals.largest_training_group = totals.largest_group
        if split == "test":
            totals.test_digest = int(rows[ORDER].to_numpy().sum())
        for feature in encoder.features:
            tokens = rows[feature.stored]
            if feature.is_bag:
                totals.longest[feature.name] = int(lengths_of(tokens).max())
            if feature.max_length:
                totals.cut[feature.name] = rows[feature.cut].true_count
            if encoder.by_name[feature.owner].needs == "span" and len(x := feature.spanned(tokens).drop_null()):
                totals.add(cls(spans={feature.owner: (pc.min(x).as_py(), pc.max(x).as_py())}))
        return totals

    def _add_labels(self, encoder: Encoder, target: Target, split: str, rows: pa.RecordBatch) -> None:
        known = rows[target.stored].is_valid()
        labels, weights = rows[target.stored].filter(known), rows[target.stored_weight].filter(known).to_numpy()
        if target.COUNTS_CLASSES:
            names = labels.dictionary_encode()
            sums = np.bincount(names.indices.to_numpy(), weights * (split == "train")).tolist()
            self.classes[target.stored] = dict(zip(names.dictionary[: MAX_CLASSES + 1].to_pylist(), sums, strict=False))
        if split == "train" and len(labels):
            y = np.zeros(len(labels)) if target.COUNTS_CLASSES else labels.to_numpy()
            exposure = rows[encoder.by_name[target.exposure].stored].filter(known).to_numpy() if target.exposure else 1
            mean, total = np.average(y, weights=weights), weights.sum()
            variance = np.average(np.square(y - mean), weights=weights)
            self.labels[target.stored] = [(len(y), total, mean, variance, (exposure * weights).sum() / total)]

    def add(self, other: "Totals") -> "Totals":
        self.counts.update(other.counts)
        self.cut.update(other.cut)
        self.files += other.files
        self.largest_group = max(self.largest_group, other.largest_group)
        self.largest_training_group = max(self.largest_training_group, other.largest_training_group)
        for label, batches in other.labels.items():
            self.labels.setdefault(label, []).extend(batches)
        self.survey.add(other.survey)
        self.test_digest = (self.test_digest + other.test_digest) % 2**64
        for label, weights in other.classes.items():
            own = self.classes.setdefault(label, {})
            for name in (name for name in weights if name in own or len(own) <= MAX_CLASSES):
                own[name] = own.get(name, 0) + weights[name]
        for name, length in other.longest.items():
            self.longest[name] = max(length, self.longest.get(name, 0))
        for name, span in other.spans.items():
            self.spans[name] = min(*span, *self.spans.get(name, span)), max(*span, *self.spans.get(name, span))
        return self

    def written(self, split: str) -> int:
        return sum(sum(file.row_groups) for own, file in self.files if own == split)

    def weight_mean(self, target: Target) -> float:
        """Returns the mean weight of the training rows that have this label."""
        batches = self.labels.get(target.stored, [])
        return sum(batch[1] for batch in batches) / (sum(batch[0] for batch in batches) or 1)

    def of_labels(self, job: Job, target: Target) -> LabelTotals:
        _, weights, means, variances, exposures = np.array(self.labels[target.stored]).T
        mean, exposure = np.average([means, exposures], axis=1, weights=weights)
        variance = np.average(variances + np.square(means - mean), weights=weights)
        return LabelTotals(mean, np.sqrt(variance), job.sample.negatives * job.sample.source_negatives, exposure)
