"""Notices held-out rows that are mere copies of training rows, as after upsampling or a join that fanned out.

Equal features alone prove nothing, since simple rows recur by chance. But then their labels often differ, and a copy's
never does.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sparkwide.encodings.encoder import Encoder
from sparkwide.sources.rows import columns_of
from sparkwide.values import mixing

Sighting = tuple[int, int, bool, int]
"""The hash of some rows' features, that of their label, whether they are held out, and their count."""
SAMPLE_ROWS = 20_000
_RARE, _FEW_LABELS = 20, 20
_LEAST_SHARE, _LEAST_EVIDENCE = 0.2, 10


def sightings(encoder: Encoder, rows: pa.RecordBatch, held_out: bool, rate: float) -> list[Sighting]:
    """Rows are sampled by their features, so a row and its copies are taken or left together."""
    columns = columns_of(rows, encoder.version)
    features = columns.digest([f.stored for f in encoder.features if not encoder.fixed.keys() & f.columns])
    taken = np.flatnonzero(mixing.uniform(features) < rate)
    labels = columns_of(rows.select([encoder.target.stored]).take(taken), encoder.version)[encoder.target.stored]
    pairs, counts = np.unique(np.column_stack([features[taken], labels.digest()]), axis=0, return_counts=True)
    return [(a, b, held_out, count) for (a, b), count in zip(pairs.tolist(), counts.tolist(), strict=True)]


def copied_share(seen: Sequence[Sighting]) -> float:
    """Of the held-out rows, or of those with one label if that is more. 0 unless it is large and beyond chance."""
    trained: dict[int, Counter[int]] = defaultdict(Counter)
    labels: Counter[int] = Counter()
    for features, label, _, count in (sighting for sighting in seen if not sighting[2]):
        trained[features][label] += count
        labels[label] += count

    strata: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(4))
    total = labels.total()
    for features, label, _, count in (sighting for sighting in seen if sighting[2]):
        twins = trained.get(features, Counter())
        recurs, agrees = 0 < twins.total() <= _RARE, twins.keys() == {label}
        differs_by_chance = 1 - labels[label] / max(total, 1)
        found = [1, recurs and agrees, recurs and not agrees, recurs * differs_by_chance]
        strata[label if len(labels) <= _FEW_LABELS else 0] += count * np.array(found, float)
    shares = [
        copies / rows
        for rows, copies, differing, expected in strata.values()
        if expected >= _LEAST_EVIDENCE and differing < expected / 4 and copies / rows >= _LEAST_SHARE
    ]
    return float(max(shares, default=0))
