"""Measures permutation importance, which is how much worse the model does when a feature's values are shuffled."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sparkwide.dataset.batch import WEIGHT, Block
from sparkwide.encodings.encoder import GROUP, Encoder
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.inference.predictor import Predictor

_LEAST_ROWS, _MOST_ROWS = 100, 5000
_BUDGET = 20_000_000  # All passes together should send about this many values through the model.


def affordable_rows(encoder: Encoder) -> int:
    """Returns how many rows the budget allows, given that each feature costs one pass over all the features."""
    return min(max(_BUDGET // (len(encoder.features) * encoder.slots), _LEAST_ROWS), _MOST_ROWS)


def importances(predictor: Predictor, rows: pa.RecordBatch) -> dict[str, float]:
    """Returns how much the loss on these encoded rows rises when each feature is shuffled.

    A feature is shuffled together with all that would give it away: its column's other encodings, and its crosses. The
    result is empty if the rows have no weight.
    """
    encoder = predictor.encoder
    rows = rows.filter((rows[WEIGHT].to_numpy() > 0) & ~np.isnan(predictor.predict(Block.of(encoder, rows))[:, 0]))
    labels, weights = (rows[column].to_numpy() for column in (encoder.target.stored, WEIGHT))
    groups = rows[GROUP].to_numpy() if encoder.is_listwise else None
    if not weights.any():
        return {}
    # All features share one permutation, so that there is less noise in the differences between them.
    shuffled = rows.take(np.random.default_rng(0).permutation(len(rows)))
    reads = {f.name: frozenset([f.name] if encoder.member(f.name) else f.columns) for f in encoder.features}

    def loss_with_shuffled(features: Iterable[FeatureSpec]) -> float:
        mixed = rows
        for column in (column for f in features for column in (f.stored, f.stored_values) if column):
            mixed = mixed.set_column(rows.schema.get_field_index(column), column, shuffled[column])
        predictions = predictor.predict(Block.of(encoder, mixed))[:, encoder.outputs_of(encoder.target)]
        kept = ~np.isnan(predictions[:, 0])
        return encoder.target.mean_loss(
            predictions[kept], labels[kept], weights[kept], None if groups is None else groups[kept]
        )

    intact = loss_with_shuffled([])
    rises = {
        columns: loss_with_shuffled(f for f in encoder.features if columns <= reads[f.name]) - intact
        for columns in set(reads.values())
    }
    return {name: rises[columns] for name, columns in reads.items()}
