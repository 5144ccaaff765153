"""What the writing tasks find out about their rows. Totals add up, and none grows with the rows."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Job
from sparkwide.dataset.batch import WEIGHT
from sparkwide.dataset.copies import Sighting
from sparkwide.dataset.encoded import ParquetFile
from sparkwide.dataset.shuffle import ORDER
from sparkwide.encodings.encoder import Encoder
from sparkwide.tasks import LabelTotals
from sparkwide.tasks.multiclass import MAX_CLASSES
from sparkwide.values.lists import lengths_of


@dataclass
class Totals:
    counts: Counter[str] = field(default_factory=Counter)
    """Rows read, by fate."""
    files: list[tuple[str, ParquetFile]] = field(default_factory=list)
    """With their splits."""
    labels: list[tuple[int, float, float, float, float]] = field(default_factory=list)
    """For each batch of training rows: the count, weight, weighted sum, plain mean and plain variance."""
    classes: dict[str, float] = field(default_factory=dict)
    """The weight that each has in training."""
    longest: dict[str, int] = field(default_factory=dict)
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)
    cut: Counter[str] = field(default_factory=Counter)
    test_digest: int = 0
    sightings: list[Sighting] = field(default_factory=list)

    @classmethod
    def of(cls, encoder: Encoder, split: str, rows: pa.RecordBatch) -> "Totals":
        """Widths and ranges are shapes that every split must fit, and teach the model nothing."""
        totals, label, weights = cls(), rows[encoder.target.stored], rows[WEIGHT].to_numpy()
        if encoder.target.COUNTS_CLASSES:
            names = label.dictionary_encode()
            sums = np.bincount(names.indices, weights * (split == "train"))
            totals.classes = dict(zip(names.dictionary[: MAX_CLASSES + 1].to_pylist(), sums.tolist(), strict=False))
        if split == "train":
            y = np.zeros(len(rows)) if encoder.target.COUNTS_CLASSES else label.to_numpy()
            totals.labels = [(len(y), weights.sum(), (y * weights).sum(), y.mean(), y.var())]
        if split == "test":
            totals.test_digest = int(rows[ORDER].to_numpy().sum())
        for feature in encoder.features:
            tokens = rows[feature.stored]
            if feature.is_bag:
                totals.longest[feature.name], tokens = int(lengths_of(tokens).max()), tokens.flatten()
            if feature.max_length:
                totals.cut[feature.name] = rows[feature.cut].true_count
            if encoder.by_name[feature.owner].needs == "span" and tokens.null_count < len(tokens):
                totals.add(cls(spans={feature.owner: (pc.min(tokens).as_py(), pc.max(tokens).as_py())}))
        return totals

    def add(self, other: "Totals") -> "Totals":
        self.counts.update(other.counts)
        self.cut.update(other.cut)
        self.files += other.files
        self.labels += other.labels
        self.sightings += other.sightings
        self.test_digest = (self.test_digest + other.test_digest) % 2**64
        for name, weight in other.classes.items():
            if name in self.classes or len(self.classes) <= MAX_CLASSES:
                self.classes[name] = self.classes.get(name, 0) + weight
        for name, length in other.longest.items():
            self.longest[name] = max(length, self.longest.get(name, 0))
        for name, span in other.spans.items():
            self.spans[name] = min(*span, *self.spans.get(name, span)), max(*span, *self.spans.get(name, span))
        return self

    def written(self, split: str) -> int:
        return sum(sum(file.row_groups) for own, file in self.files if own == split)

    @property
    def weight(self) -> float:
        """Of the training rows."""
        return sum(weight for _, weight, *_ in self.labels)

    def of_labels(self, job: Job) -> LabelTotals:
        counts, weights, sums, means, variances = np.array(self.labels).T
        variance = np.average(variances + np.square(means - np.average(means, weights=counts)), weights=counts)
        return LabelTotals(
            sums.sum() / weights.sum(), np.sqrt(variance), job.sample.negatives * job.sample.source_negatives
        )
