"""Permutation importance: how much worse the model does when a feature's values go to the wrong rows."""

import sys

import numpy as np
import pyarrow as pa

from sparkwide.dataset.batch import Block
from sparkwide.encodings.encoder import Encoder
from sparkwide.inference.predictor import Predictor
from sparkwide.tasks import Target

_LEAST_ROWS, _MOST_ROWS = 100, 5000
_BUDGET = 20_000_000  # values through the model, in all passes together


def affordable_rows(encoder: Encoder) -> int:
    """Each feature costs a pass over all features."""
    return min(max(_BUDGET // (len(encoder.features) * encoder.slots), _LEAST_ROWS), _MOST_ROWS)


def importances(predictor: Predictor, rows: pa.RecordBatch) -> dict[str, float]:
    """By feature, the rise in the loss on these stored rows. Empty if they weigh nothing."""
    encoder = predictor.encoder
    truth = Block.of(encoder, rows).rows
    if not truth.weight.any():
        return {}
    # One order for all features, so that their figures differ by less noise.
    shuffled = rows.take(np.random.default_rng(0).permutation(len(rows)))

    def loss_with_shuffled(*columns: str | None) -> float:
        mixed = rows
        for column in filter(None, columns):
            mixed = mixed.set_column(rows.schema.get_field_index(column), column, shuffled[column])
        return loss(encoder.target, predictor.predict(Block.of(encoder, mixed)), truth.label, truth.weight)

    intact = loss_with_shuffled()
    return {f.name: loss_with_shuffled(f.stored, f.stored_values) - intact for f in encoder.features}


def loss(target: Target, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """RMSE or log loss, as in the metrics."""
    predictions = predictions.astype(np.float64)
    if target.task == "regression":
        return float(np.sqrt(np.average(np.square(predictions[:, 0] - labels), weights=weights)))
    if target.task == "binary":
        predictions = np.hstack([1 - predictions, predictions])
    likelihoods = predictions[np.arange(len(labels)), labels.astype(np.intp)]
    return float(np.average(-np.log(np.maximum(likelihoods, sys.float_info.epsilon)), weights=weights))
