"""Records how each feature's values are distributed, to tell when new data has drifted from the training data."""

import numpy as np

from sparkwide.dataset.batch import Block
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.numeric import Dense
from sparkwide.encodings.spec import PADDING, FeatureSpec
from sparkwide.storage.manifests import Record

_BINS = 32
_MISSING, _UNKNOWN, _ROWS = range(_BINS, _BINS + 3)


class Histogram(Record):
    """Counts a feature's values in 32 bins, followed by the counts of missing and of unknown values."""

    counts: tuple[int, ...]
    rows: int
    """The number of rows. In `counts`, a bag adds each of its items, or one missing value if it is empty."""

    @property
    def missing_rate(self) -> float:
        return self.counts[_MISSING] / max(self.rows, 1)

    @property
    def unknown(self) -> int:
        return self.counts[_UNKNOWN]

    @property
    def unknown_rate(self) -> float:
        return self.unknown / max(sum(self.counts), 1)

    def drift(self, other: "Histogram") -> float:
        """Returns the population stability index, less what two samples of these sizes would show by chance."""
        both = np.array([self.counts, other.counts], np.float64)
        totals, used = both.sum(axis=1), both.sum(axis=0) > 0
        if not totals.all():
            return 0.0
        ours, theirs = shares = (both[:, used] + 0.5) / (totals[:, None] + 0.5 * used.sum())
        chance = (shares.shape[1] - 1) * (1 / totals).sum()
        return max(0.0, float(((ours - theirs) * np.log(ours / theirs)).sum() - chance))


Profile = dict[str, Histogram]


def tally(encoder: Encoder, block: Block) -> np.ndarray:
    """Returns each feature's bin counts, followed by the number of rows. Tallies of several blocks can be added."""
    rows = block.rows
    bins = {f.name: _id_bins(f, rows.ids[:, column]) for column, f in enumerate(encoder.scalars)}
    bins |= {f.name: _number_bins(f, rows.dense(encoder, f)[:, 0]) for f in encoder.dense}
    for feature in encoder.lists:
        offsets, items = bag = rows.bags[feature.stored]
        items = items[offsets[0] : offsets[-1]]
        empty = np.full(np.count_nonzero(bag.lengths == 0), _MISSING)
        bins[feature.name] = np.concatenate([_id_bins(feature, items[items != PADDING]), empty])
    return np.array([[*np.bincount(bins[f.name], minlength=_ROWS), len(block)] for f in encoder.features])


def empty_tally(encoder: Encoder) -> np.ndarray:
    return np.zeros((len(encoder.features), _ROWS + 1), np.int64)


def profile_of(encoder: Encoder, counts: np.ndarray) -> Profile:
    return {
        f.name: Histogram(counts=row[:_ROWS], rows=row[_ROWS])
        for f, row in zip(encoder.features, counts.tolist(), strict=True)
    }


def _id_bins(feature: FeatureSpec, ids: np.ndarray) -> np.ndarray:
    bins = np.where(ids == feature.missing_id, _MISSING, ids % _BINS)
    return bins if feature.unknown_id is None else np.where(ids == feature.unknown_id, _UNKNOWN, bins)


def _number_bins(feature: Dense, values: np.ndarray) -> np.ndarray:
    scaled = feature.each_scaling[0](values.astype(np.float64))
    bins = np.clip(np.floor(4 * scaled) + _BINS // 2, 0, _BINS - 1)  # A bin is a quarter of a deviation wide.
    return np.where(np.isnan(values), _MISSING, bins).astype(np.int64)
