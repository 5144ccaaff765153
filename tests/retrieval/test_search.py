"""Exact search equals a full sort, and the index finds nearly the same items."""

import numpy as np
import pyarrow as pa
import pytest

from sparkwide.dataset.catalogue import COUNTS, END, KEY
from sparkwide.retrieval import search
from sparkwide.retrieval.blend import Blend, Pairs
from sparkwide.retrieval.indexing import with_index
from sparkwide.retrieval.recommender import Asked, Recommender, RecommenderManifest
from sparkwide.retrieval.search import Effort, Index


def made_up(seed, items, repeats):
    random = np.random.default_rng(seed)
    vectors, users = (random.normal(size=(count, 16)).astype(np.float32) for count in (items, 50))
    counts, blend = random.poisson(3, (items, 3)).astype(float), Blend(popularity=(0.5, 0, 0), repeats=repeats)
    table = pa.table({KEY: np.arange(items), COUNTS: counts.tolist(), "item": np.arange(items)})
    manifest = RecommenderManifest(item="item", cuts={END: 0}, day=1, repeat_share=0, blend=blend)
    scores = users.astype(float) @ vectors.T + 0.5 * np.log1p(counts[:, 0])
    own = np.sort(np.argsort(-scores, axis=1)[:, :12:2], axis=1)  # Users have taken some of their best items.
    scores[np.arange(50)[:, None], own] += 1 + 0.5 * np.log(2) if repeats else -np.inf
    asked = Asked(users, Pairs(np.arange(50).repeat(6), own.ravel(), np.ones((300, 3))))
    return Recommender(manifest, table, vectors), asked, scores


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("share", [1, 0.3, 0.01])
def test_exact_search_equals_a_full_sort(monkeypatch, repeats, share):
    monkeypatch.setattr(search, "_SCORES_AT_ONCE", 4000)
    recommender, asked, scores = made_up(0, 500, repeats)
    eligible = np.random.default_rng(1).random(500) < share
    lists, scores = recommender.top(asked, 10, eligible=eligible), np.where(eligible, scores, -np.inf)
    wanted = [(row, item) for row, own in enumerate(scores) for item in np.argsort(-own)[:10] if own[item] > -np.inf]
    assert list(zip(lists.rows, lists.items, strict=True)) == wanted
    np.testing.assert_allclose(lists.values, scores[lists.rows, lists.items], atol=1e-6)


def test_the_index_reports_its_recall_and_fills_each_list(monkeypatch, tmp_path):
    monkeypatch.setattr(search, "EXACT_UP_TO", 100)
    exact, asked, scores = made_up(2, 20_000, repeats=False)
    indexed = with_index(exact, asked.vectors, END)
    (tmp_path / "index").write_bytes(indexed.index.to_bytes())
    opened = Recommender(indexed.manifest, exact.items, exact.vectors, Index.read(str(tmp_path / "index")))
    found = opened.top(asked, 50).items.reshape(50, 50)
    recall = np.mean([np.isin(np.argsort(-own)[:50], items).mean() for own, items in zip(scores, found, strict=True)])
    assert 0.95 < recall == pytest.approx(opened.recall(asked, 50))

    hasty = indexed.manifest.changed(effort=Effort(probes=1, surplus=1))
    eligible = np.arange(20_000) % 50 == 0
    lists = Recommender(hasty, exact.items, exact.vectors, indexed.index).top(asked, 25, eligible=eligible)
    assert np.bincount(lists.rows).tolist() == [25] * 50
    assert eligible[lists.items].all()
