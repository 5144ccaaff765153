"""Computes each input column's share of a prediction: its Shapley value, against a row of which nothing is known.

An unknown column has zeros for its weights and embeddings, and its numbers at their means. The columns are made known
one by one in several orders, and each gets the mean of the changes that it brings, so the shares add up exactly. Each
order is also taken backwards, which makes them exact for a model in which columns act alone or in pairs.
Štrumbelj and Kononenko, "Explaining Prediction Models and Individual Predictions with Feature Contributions", 2014.
"""

from collections.abc import Callable
from functools import cache
from itertools import permutations

import numpy as np

from sparkwide.dataset.batch import Batch, Block
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import PADDING, FeatureSpec
from sparkwide.inference.predictor import Predictor
from sparkwide.models.runtime import sparse_tables
from sparkwide.tasks.target import Target, linked

_ORDERS = 12
_EXACT_UP_TO = 5  # With at most this many columns, every order is tried.


def explain(predictor: Predictor, block: Block, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Returns the baseline, of shape [rows], and the shares, of shape [rows, scoring columns].

    For a multiclass label, they explain the logit of the predicted class.
    """
    encoder = predictor.encoder
    coalitions, weights = _coalitions(len(encoder.scoring_columns))
    values = np.empty((len(block), len(coalitions)))
    for rows, batch in block.batches(predictor.least_widths):
        logits = _logits_by_coalition(predictor, batch, target)
        chosen = logits(coalitions[-1:])[0].argmax(axis=1)
        step = max(1, 1024 // len(rows))
        for first in range(0, len(coalitions), step):
            values[rows, first : first + step] = logits(coalitions[first : first + step])[:, range(len(rows)), chosen].T
    values[~np.isfinite(values)] = np.nan
    return values[:, 0], values @ weights


@cache
def _coalitions(columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the coalitions (sets of known columns, from none to all), and each one's weight in each column's share.

    They depend only on the number of columns, so a row's explanation does not depend on its batch.
    """
    drawn = np.random.default_rng(0).random((_ORDERS // 2, columns)).argsort(axis=1)
    places = (
        np.array(list(permutations(range(columns))))
        if columns <= _EXACT_UP_TO
        else np.vstack([drawn, columns - 1 - drawn])
    )
    known = places[:, None, :] < np.arange(columns + 1)[:, None]  # [orders, steps, columns]
    coalitions, numbers = np.unique(known.reshape(len(places) * (columns + 1), columns), axis=0, return_inverse=True)
    weights = np.zeros(coalitions.shape)
    for order, own in zip(places, numbers.reshape(len(places), -1), strict=True):
        weights[own[order + 1], range(columns)] += 1 / len(places)
        weights[own[order], range(columns)] -= 1 / len(places)
    return coalitions, weights


def _logits_by_coalition(predictor: Predictor, batch: Batch, target: Target) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that maps masks [coalitions, columns] to the batch's logits [coalitions, rows, outputs]."""
    encoder, layout = predictor.encoder, predictor.bundle.manifest.layout
    zero_id = max((space.rows for space in layout.spaces), default=0)  # This lies past every table's last row.
    tables = sparse_tables(encoder, layout, batch, lambda table, rows: predictor.tables[table.name][rows], zero_id)
    centres = {f.name: np.array([x.centre for x in f.each_scaling], np.float32) for f in encoder.dense}
    needs = np.array([[x in _columns_of(encoder, f) for f in encoder.features] for x in encoder.scoring_columns], float)
    places = {feature.name: place for place, feature in enumerate(encoder.features)}

    def logits(coalitions: np.ndarray) -> np.ndarray:
        is_known = (~coalitions @ needs.reshape(-1, len(places))) == 0  # [coalitions, features]

        def masked(array: np.ndarray, features: tuple[FeatureSpec, ...], unknown: object) -> np.ndarray:
            mixed = np.where(is_known[:, None, [places[f.name] for f in features]], array, unknown)  # type: ignore[call-overload]
            return np.asarray(mixed.reshape(len(coalitions) * len(array), array.shape[1]), array.dtype)

        mixed = Batch(
            ids=masked(batch.ids, encoder.scalars, zero_id),
            numbers=masked(batch.numbers, encoder.numbers, [centres[f.name][0] for f in encoder.numbers]),
            bags={f.stored: masked(batch.bags[f.stored], (f,), PADDING) for f in encoder.lists},
            values={name: np.tile(values, (len(coalitions), 1)) for name, values in batch.values.items()},
            vectors={f.stored: masked(batch.vectors[f.stored], (f,), centres[f.name]) for f in encoder.vectors},
        )
        outputs = predictor.run(mixed, tables)
        found = outputs["logits"] if "logits" in outputs else linked(target.LINK, outputs["prediction"].astype(float))
        return found[:, encoder.outputs_of(target)].reshape(len(coalitions), len(batch.ids), -1)

    return logits


def _columns_of(encoder: Encoder, feature: FeatureSpec) -> set[str]:
    """Returns the input columns that must be known for a feature to be known. A cross needs those of all members."""
    members = [encoder.member(name) if feature.is_cross else None for name in feature.columns]
    own = {member.columns[0] if member else name for name, member in zip(feature.columns, members, strict=True)}
    return own | ({feature.values} if feature.values else set())
