"""Implements `Model.recommend` and `Model.similar_items`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sparkwide.dataset.catalogue import Asker, side_columns
from sparkwide.encodings.vocabulary import places_among
from sparkwide.errors import DataError, JobError
from sparkwide.inference.predictor import Predictor
from sparkwide.inference.rows import alike_parts, array_of, raw_columns
from sparkwide.online.history import History
from sparkwide.retrieval.blend import Blend, Pairs
from sparkwide.retrieval.recommender import Asked, Recommender, ranks_of
from sparkwide.values.checks import Checks


def recommend(predictor: Predictor, rows: Any, k: int, among: Sequence[Any] | None) -> pa.Table:
    recommender, encoder, completer = _recommender(predictor, k), predictor.encoder, predictor.completer
    index, history = next((index, step) for index, step in completer.steps.items() if isinstance(step, History))
    eligible, found = _eligible(predictor, among), []
    for indices, own, supplied in alike_parts(rows, completer.optional):
        work = completer.work(tuple(side_columns(encoder, of_item=False)), supplied)
        columns = completer.complete(raw_columns(encoder, own, work.read), work)
        timeline = None if f"{history.settings.item}_history".lower() in supplied else completer.timelines[index]
        queries = Asker(encoder, history, timeline, recommender.manifest.day)(columns, predictor.vocabularies)
        numbers = np.array(indices or range(len(columns)), int)
        if problems := columns.checks.problems:
            raise DataError(f"Row {numbers[min(problems)] + 1} {problems[min(problems)]}.")
        lists = recommender.top(predictor.asked(queries), k, eligible=eligible)
        found.append(_table(recommender, lists._replace(rows=numbers[lists.rows])))
    return pa.concat_tables(found).sort_by([("row", "ascending"), ("rank", "ascending")])


def similar_items(predictor: Predictor, items: Sequence[Any], k: int) -> pa.Table:
    recommender, places = _recommender(predictor, k), _places(predictor, items)
    if (unknown := places == len(recommender.keys)).any():
        raise DataError(f"The catalogue has no item {list(items)[unknown.argmax()]!r}.")
    asked = Asked(recommender.vectors[places], Pairs(np.arange(len(places)), places, np.ones((len(places), 3))))
    # An index is built for users' scores, which include popularity.
    return _table(recommender, recommender.top(asked, k, blend=Blend(repeats=False), is_exact=True))


def _recommender(predictor: Predictor, k: int) -> Recommender:
    if not predictor.encoder.target.RECOMMENDS:
        raise JobError('Only a model of task = "retrieval" has a catalogue. Use predict().')
    if k < 1:
        raise JobError(f"k is {k}, and must be 1 or more.")
    return predictor.recommender


def _places(predictor: Predictor, items: Sequence[Any]) -> np.ndarray:
    encoder, name = predictor.encoder, predictor.recommender.manifest.item
    values = array_of(
        items.to_pylist() if isinstance(items, pa.Array | pa.ChunkedArray) else list(items), name, encoder
    )
    keys = encoder.read({name: values}, Checks(len(values)))[name].keys()
    return places_among(predictor.recommender.keys, keys.fill_null(0).to_numpy())


def _eligible(predictor: Predictor, items: Sequence[Any] | None) -> np.ndarray | None:
    return None if items is None else np.isin(np.arange(len(predictor.recommender.keys)), _places(predictor, items))


def _table(recommender: Recommender, lists: Pairs) -> pa.Table:
    columns = [lists.rows, recommender.values.take(lists.items), ranks_of(lists).astype(np.int32), lists.values]
    return pa.table(columns, ["row", recommender.manifest.item, "rank", "prediction"])
