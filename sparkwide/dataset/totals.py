"""Summarizes stored rows with counts and sketches, which hold nothing for each single row and can be added."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.dataset.days.vitals import Bins, bins_of
from sparkwide.dataset.encoded import ParquetFile
from sparkwide.dataset.key_columns import ARRIVAL, MOMENT, KeyFormat
from sparkwide.dataset.sketches import distinct_count, distinct_registers
from sparkwide.encodings.encoder import Encoder
from sparkwide.tasks import LabelTotals, Target
from sparkwide.tasks.multiclass import MAX_CLASSES
from sparkwide.values.lists import lengths_of

_MOST_POSITIVES = 4000


@dataclass
class Totals:
    """The totals of some rows: a batch, a split of one partition, or all the rows that a run trains on."""

    files: list[ParquetFile] = field(default_factory=list)
    labels: dict[str, list[tuple[int, float, float, float, float]]] = field(default_factory=dict)
    """By label, one tuple for each batch: count, weight, and the weighted mean, variance and exposure."""
    classes: dict[str, dict[str, float]] = field(default_factory=dict)
    """By label, the total weight of each class."""
    largest_group: int = 0
    longest: dict[str, int] = field(default_factory=dict)
    """By feature, the length of the longest bag."""
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By feature, the least and the greatest id. MOMENT and ARRIVAL give the rows' range of times."""
    registers: dict[str, str] = field(default_factory=dict)
    """By feature, the sketch of its distinct keys, in hexadecimal."""
    cut: Counter[str] = field(default_factory=Counter)
    """By feature, the number of bags that were longer than `max_length`."""
    bins: dict[str, Bins] = field(default_factory=dict)
    positives: list[tuple[float, float, float]] = field(default_factory=list)
    """A sample of the rows whose late label has come: when each happened, when it came, and how many it stands for."""
    digest: int = 0
    """A hash of the rows that does not depend on their order."""

    @classmethod
    def of(cls, keys: KeyFormat, rows: pa.RecordBatch) -> "Totals":
        encoder, names = keys.encoder, rows.schema.names
        totals = cls(largest_group=encoder.batching.largest_group(rows), bins=bins_of(keys, rows))
        for target in encoder.targets:
            totals._add_labels(encoder, target, rows)
        for feature in encoder.features:
            if feature.is_bag:
                totals.longest[feature.name] = int(lengths_of(rows[feature.stored]).max())
            if feature.cut in names:
                totals.cut[feature.name] = rows[feature.cut].true_count
        for feature in keys.needing("distinct"):
            found = rows[feature.stored].flatten() if feature.is_bag else rows[feature.stored]
            totals.add(cls(registers={feature.owner: distinct_registers(found.drop_null().to_numpy()).data.hex()}))
        spanned = [(f.owner, f.spanned(rows[f.stored])) for f in keys.needing("span")]
        for name, values in (*spanned, *((name, rows[name]) for name in (MOMENT, ARRIVAL) if name in names)):
            if len(values := values.drop_null()):
                totals.add(cls(spans={name: (pc.min(values).as_py(), pc.max(values).as_py())}))
        if ARRIVAL in names and len(came := rows.select([MOMENT, ARRIVAL]).drop_null()):
            some = came[:_MOST_POSITIVES].to_pydict().values()
            weight = max(len(came) / _MOST_POSITIVES, 1)
            totals.positives = [(moment, arrival, weight) for moment, arrival in zip(*some, strict=True)]
        return totals

    @classmethod
    def sum(cls, parts: Iterable["Totals"]) -> "Totals":
        return reduce(cls.add, parts, cls())

    def _add_labels(self, encoder: Encoder, target: Target, rows: pa.RecordBatch) -> None:
        weights = rows[target.stored_weight].to_numpy().astype(np.float64)
        if not (known := weights > 0).any():
            return
        labels, weights = rows[target.stored].filter(known), weights[known]
        if target.COUNTS_CLASSES:
            names = labels.dictionary_encode()
            sums = np.bincount(names.indices.to_numpy(), weights).tolist()
            self.classes[target.stored] = dict(zip(names.dictionary[: MAX_CLASSES + 1].to_pylist(), sums, strict=False))
        y = np.zeros(len(labels)) if target.COUNTS_CLASSES else labels.to_numpy().astype(np.float64)
        exposure = rows[encoder.by_name[target.exposure].stored].filter(known).to_numpy() if target.exposure else 1
        mean, total = np.average(y, weights=weights), weights.sum()
        variance = np.average(np.square(y - mean), weights=weights)
        self.labels[target.stored] = [(len(y), total, mean, variance, (exposure * weights).sum() / total)]

    def add(self, other: "Totals") -> "Totals":
        self.cut.update(other.cut)
        self.files += other.files
        self.largest_group = max(self.largest_group, other.largest_group)
        self.digest = (self.digest + other.digest) % 2**64
        for label, batches in other.labels.items():
            self.labels.setdefault(label, []).extend(batches)
        for label, weights in other.classes.items():
            own = self.classes.setdefault(label, {})
            for name in (name for name in weights if name in own or len(own) <= MAX_CLASSES):
                own[name] = own.get(name, 0) + weights[name]
        for name, length in other.longest.items():
            self.longest[name] = max(length, self.longest.get(name, 0))
        for name, span in other.spans.items():
            self.spans[name] = min(*span, *self.spans.get(name, span)), max(*span, *self.spans.get(name, span))
        for name, text in other.registers.items():
            self.registers[name] = np.maximum(_decoded(text), _decoded(self.registers.get(name, text))).data.hex()
        for name, bins in other.bins.items():
            self.bins[name] = self.bins[name].plus(bins) if name in self.bins else bins
        self.positives = _thinned(self.positives + other.positives)
        return self

    @property
    def rows(self) -> int:
        return sum(sum(file.row_groups) for file in self.files)

    def distinct(self, feature: str) -> int:
        return distinct_count(_decoded(self.registers[feature])) if feature in self.registers else 0

    def weight_mean(self, target: Target) -> float:
        """Returns the mean weight of the rows that have this label."""
        batches = self.labels.get(target.stored, [])
        return sum(batch[1] for batch in batches) / (sum(batch[0] for batch in batches) or 1)

    def of_labels(self, target: Target, negatives_kept: float) -> LabelTotals:
        _, weights, means, variances, exposures = np.array(self.labels[target.stored]).T
        mean, exposure = np.average([means, exposures], axis=1, weights=weights)
        variance = np.average(variances + np.square(means - mean), weights=weights)
        return LabelTotals(mean, np.sqrt(variance), negatives_kept, exposure)


def _decoded(registers: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(registers), np.uint8)


def _thinned(positives: list[tuple[float, float, float]]) -> list[tuple[float, float, float]]:
    """Returns a sample of at most `_MOST_POSITIVES`, taken at even steps through the rows that these stand for."""
    if len(positives) <= _MOST_POSITIVES:
        return positives
    ends = np.cumsum([weight for *_, weight in positives])
    taken = ends.searchsorted((np.arange(_MOST_POSITIVES) + 0.5) * (each := float(ends[-1]) / _MOST_POSITIVES))
    return [(moment, arrival, each) for moment, arrival, _ in map(positives.__getitem__, taken)]
