"""Adds the catalogue to a new bundle: its items' vectors, the blend, and an index if the items are many."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkwide.dataset.catalogue import (
    COUNTS,
    FOLDER,
    ITEMS,
    KEY,
    QUERIES,
    TAKEN,
    CatalogueManifest,
    encoded_items,
    read_items,
    training_cut,
)
from sparkwide.dataset.encoded import Encoded
from sparkwide.retrieval import search
from sparkwide.retrieval.blend import Blend, Pairs, own_inputs
from sparkwide.retrieval.recommender import INDEX, VECTORS, Asked, Recommender, RecommenderManifest
from sparkwide.retrieval.search import Index
from sparkwide.storage import arrays
from sparkwide.storage.location import Location

Tower = Callable[[str, pa.RecordBatch], np.ndarray]
"""A function that returns the vectors that the tower "user" or "item" gives to some stored rows."""

_FITTED_USERS, _SHORT_LIST, _ROUNDS = 5000, 100, 3
_TOP = 10  # A user counts for each item taken, up to this many.
_MEASURED_USERS, _WANTED_RECALL = 200, 0.97


def write_recommender(encoded: Encoded, tower: Tower, parent: Location | None, root: Location) -> Recommender:
    """Writes the catalogue into the bundle at `root`. Without validation users, the blend is the `parent`'s."""
    catalogue, items, cut = (
        CatalogueManifest.find(encoded.root / FOLDER),
        read_items(encoded.root),
        training_cut(encoded),
    )
    assert catalogue
    vectors, blend = tower("item", encoded_items(encoded, items)), Blend.for_a_log(catalogue.repeat_share)
    if (earlier := parent and RecommenderManifest.find(parent / FOLDER)) and earlier.blend.repeats == blend.repeats:
        blend = earlier.blend
    manifest = RecommenderManifest(**dict(catalogue), blend=blend)
    recommender = Recommender(manifest, items.select([KEY, COUNTS, catalogue.item]), vectors)
    if (queries := _validation_queries(encoded)) is not None:
        asked = recommender.asked(tower("user", queries), queries)
        recommender = _with_fitted_blend(recommender, asked, recommender.pairs_of(queries[TAKEN]), cut)
    if len(items) > search.EXACT_UP_TO:
        recommender = with_index(recommender, tower("user", encoded.sample("train", _MEASURED_USERS)), cut)
    if recommender.index:
        (root / FOLDER / INDEX).write_bytes(recommender.index.to_bytes())
    with (root / FOLDER / ITEMS).create() as file:
        pq.write_table(recommender.items, file)
    pieces = (vectors[piece.start : piece.stop] for piece in arrays.pieces(*vectors.shape))
    arrays.write_array(root / FOLDER / VECTORS, len(vectors), vectors.shape[1], pieces)
    recommender.manifest.write(root / FOLDER)
    return recommender


def with_index(recommender: Recommender, users: np.ndarray, cut: str) -> Recommender:
    """Returns the recommender with an index, and the least effort that finds nearly all of these users' best items.

    If no effort does, the recommender stays exact.
    """
    blend, nothing = recommender.manifest.blend, Pairs(np.empty(0, int), np.empty(0, int), np.empty((0, 3)))
    length = blend.model * float(np.linalg.norm(users, axis=1).mean())
    index, asked = Index.of(recommender.vectors, recommender.biases(blend, cut), length), Asked(users, nothing)
    wanted = recommender.top(asked, search.TUNED_FOR, cut=cut)
    for effort in index.efforts():
        trial = replace(recommender, index=index, manifest=recommender.manifest.changed(effort=effort))
        if (recall := np.mean(trial.top(asked, search.TUNED_FOR, cut=cut).places_of(wanted) >= 0)) >= _WANTED_RECALL:
            return replace(trial, manifest=trial.manifest.changed(effort=effort.changed(recall=recall)))
    return recommender


def _validation_queries(encoded: Encoded) -> pa.RecordBatch | None:
    found: list[pa.RecordBatch] = []
    for file in (encoded.root / QUERIES / "valid").files():
        if file.location.name.endswith(".parquet") and sum(map(len, found)) < _FITTED_USERS:
            with file.location.open() as source:
                found += islice(pq.ParquetFile(source).iter_batches(_FITTED_USERS), 1)
    return pa.concat_batches(found)[:_FITTED_USERS] if found else None


def _with_fitted_blend(recommender: Recommender, asked: Asked, taken: Pairs, cut: str) -> Recommender:
    """Fits the blend to the top of the validation users' lists, which moves with it and so is found several times."""
    blend, counts = recommender.manifest.blend, recommender.manifest.counts(recommender.items, cut)
    weights = 1 / np.minimum(np.bincount(taken.rows), _TOP)
    # Without repeats, the other terms are small, and hardly change which items are near the top.
    for _ in range(_ROUNDS if blend.repeats else 1):
        lists = recommender.top(asked, _SHORT_LIST, cut=cut, blend=blend)
        if not len(lists.rows):
            break
        own = np.vstack([own_inputs(asked.own.values), np.zeros(len(blend.own))])[asked.own.places_of(lists)]
        popularity = np.log1p(counts[lists.items])
        towers = (lists.values - popularity @ blend.popularity - own @ blend.own) / blend.model
        inputs = np.column_stack([towers, popularity, own])
        blend = blend.fitted(lists.rows, inputs, (taken.places_of(lists) >= 0) * weights[lists.rows])
    return replace(recommender, manifest=recommender.manifest.changed(blend=blend))
