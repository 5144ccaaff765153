"""A retrieval job's lists and metrics equal plain NumPy's, in the table, in `recommend` and in the exported files."""

import json
import subprocess
import sys
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import sparkwide
from sparkwide import DataError, JobError
from sparkwide.dataset.stage import encode
from sparkwide.errors import Interrupted
from sparkwide.evaluation.report.stage import write_report
from sparkwide.evaluation.stage import evaluate
from sparkwide.inference.portable import Description, export_model
from sparkwide.inference.rows import raw_columns
from sparkwide.inference.scoring.stage import score
from sparkwide.models.bundle import Bundle
from sparkwide.models.runtime import onnx_runner
from sparkwide.storage.location import Location
from tests.retrieval.support import ITEMS, KINDS, NEW_ITEMS, START, events_of, job_for
from tests.running import changed, mlflows_predictions, on_copy, report_of, tables_of, train_here

CATALOGUE = np.arange(ITEMS + KINDS)


@pytest.fixture(scope="module")
def found(spark, tmp_path_factory):
    folder, events = tmp_path_factory.mktemp("retrieval"), events_of(0, repeats=True)
    encode(spark, job := job_for(folder, events, evaluate={"k": 5}))
    model = train_here(job)
    score(spark, job)
    table = pd.read_parquet(folder / "work/predictions").sort_values(["user", "rank"], ignore_index=True)
    catalogue = json.loads((folder / "work/model/catalogue/catalogue.json").read_text())
    return SimpleNamespace(job=job, folder=folder, events=events, model=model, table=table, catalogue=catalogue)


def scores_of(found, user, earlier, now):
    """Returns every item's score for a user by the model, and by the two baselines."""
    weights = 0.5 ** (((now - earlier.time) / pd.Timedelta(days=1)).to_numpy()[:, None] / [7, 60, np.inf])
    everyone, own = (
        np.array([np.bincount(earlier.item[rows], x[rows], len(CATALOGUE)) for x in weights.T])
        for rows in (np.ones(len(earlier), bool), (earlier.user == user).to_numpy())
    )
    history = earlier[earlier.user == user].sort_values(["time", "item"]).item.tolist()
    towers, blend = (
        found.model.predict([{"item": x, "item_history": history} for x in CATALOGUE]),
        found.catalogue["blend"],
    )
    taken, recent = own[2] > 0, np.log(own[1] + 1e-9)
    bonus = np.dot(blend["own"], [np.ones(len(CATALOGUE)), np.log1p(own[0]), recent, np.log1p(own[2])])
    ours = blend["model"] * towers + np.dot(blend["popularity"], np.log1p(everyone)) + taken * bonus
    return {"": ours, "popular_": everyone[2], "own_": taken * (100 + recent) + 1e-6 * np.log1p(everyone[2])}


def test_the_metrics_are_those_of_whole_lists_on_later_events(spark, found):
    metrics, events = evaluate(spark, found.job).metrics["test"], found.events
    start = pd.Timestamp(found.catalogue["cuts"]["test"], unit="s")
    keys = pd.read_parquet(found.folder / "work/model/catalogue/items.parquet").item  # Ties go by this order.
    ties, figures, listed = np.argsort(keys.to_numpy()), [], set()
    for user, later in events[events.time >= start].groupby("user"):
        own = {}
        for name, scores in scores_of(found, user, events[events.time < start], start).items():
            best, wanted = np.lexsort((ties, -scores))[:5], later.item.unique()
            hits, discounts = np.isin(best, wanted), 1 / np.log2(np.arange(2, 7))
            own |= {f"{name}ndcg@5": hits @ discounts / discounts[: len(wanted)].sum()}
            own |= {f"{name}recall@5": hits.sum() / len(wanted)}
            listed |= set(best) if not name else set()
        figures.append(own)
    wanted = pd.DataFrame(figures).mean().to_dict() | {"coverage@5": len(listed) / len(CATALOGUE), "rows": len(figures)}
    assert {name: metrics[name] for name in wanted} == pytest.approx(wanted, abs=1e-9)
    assert metrics["ndcg@5"] > 3 * metrics["popular_ndcg@5"]
    write_report(spark, found.job)
    page = (found.folder / "work/report.html").read_text()
    assert ("NDCG@5 of the user’s own items" in page, "below the popular list’s" in page) == (True, True)
    assert ("constant" in page, "held-out rows;" in page, "judge importance" in page) == (False, False, False)


def test_the_table_has_each_users_best_items(found):
    assert list(found.table.columns) == ["user", "item", "rank", "prediction", "model_id"]
    assert found.table.groupby("user").size().to_dict() == dict.fromkeys(found.events.user.unique(), 5)
    assert found.catalogue["blend"]["repeats"]
    for user in ("u0", "u7"):
        scores = scores_of(found, user, found.events, found.events.time.max())[""]
        own = found.table[found.table.user == user]
        assert own.item.tolist() == np.argsort(-scores)[:5].tolist()
        np.testing.assert_allclose(own.prediction, scores[own.item], atol=1e-4)


def test_recommend_equals_the_table_without_spark_or_tensorflow(found):
    program = """
import json, sys, sparkwide
print(json.dumps(sparkwide.load(sys.argv[1]).recommend(json.load(sys.stdin), k=5).to_pydict()))
assert not {"pyspark", "tensorflow"} & set(sys.modules)
"""
    users = found.table.user.unique()
    command = [sys.executable, "-c", program, f"{found.job.workdir}/model"]
    done = subprocess.run(command, input=json.dumps([{"user": x} for x in users]), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lists = pd.DataFrame(json.loads(done.stdout))
    assert list(lists.columns) == ["row", "item", "rank", "prediction"]
    assert (users[lists.row].tolist(), lists.item.tolist()) == (found.table.user.tolist(), found.table.item.tolist())
    np.testing.assert_allclose(lists.prediction, found.table.prediction, atol=1e-4)


def test_new_users_new_items_and_similar_items(found):
    model = found.model
    lists = model.recommend([{"item_history": [2, 8]}, {"user": "u1"}, {"user": "nobody"}], k=3).to_pandas()
    assert lists.row.tolist() == [0] * 3 + [1] * 3 + [2] * 3
    assert (lists.item[:6] % KINDS).tolist() == [2] * 3 + [1] * 3
    new = model.recommend([{"user": f"u{x}"} for x in range(60)], k=1, among=NEW_ITEMS)["item"].to_numpy()
    assert np.mean(new % KINDS == np.arange(60) % KINDS) > 0.9
    similar = model.similar_items([3, "4"], k=4).to_pandas()
    assert (similar.item % KINDS).tolist() == [3] * 4 + [4] * 4
    assert not {3, 4} & set(similar.item)
    assert len(model.recommend([])) == 0
    with pytest.raises(DataError, match="no item 999"):
        model.similar_items([999])


def test_a_condition_limits_the_items_and_still_fills_each_list(spark, found, tmp_path):
    (tmp_path / "users.csv").write_text("user\nu1\nu2\nnobody\n")
    wanted = {"input": {"path": str(tmp_path / "users.csv")}, "where": "in_stock AND item > 30", "top": 20}
    score(spark, changed(found.job, score=wanted | {"path": str(tmp_path / "out")}))
    table = pd.read_parquet(tmp_path / "out").sort_values(["user", "rank"])
    usable = [x for x in CATALOGUE.tolist() if x % 4 and x > 30]
    lists = found.model.recommend([{"user": x} for x in ("nobody", "u1", "u2")], k=20, among=usable)
    assert table.item.tolist() == lists["item"].to_pylist()
    assert len(table) == 60
    assert set(table.item) <= set(usable)
    with pytest.raises(JobError, match=r"score\.where: .*colour"):
        score(spark, changed(found.job, score={"where": "colour = 1", "path": str(tmp_path / "out")}))


def test_the_exported_tower_and_vectors_give_the_scores(found, tmp_path):
    export_model(bundle := Bundle.open(Location.of(found.job.workdir) / "model"), Location.of(tmp_path / "out"))
    description, items = (
        Description.find(Location.of(tmp_path / "out")),
        pd.read_parquet(tmp_path / "out/items.parquet"),
    )
    (history,) = description.inputs
    columns = raw_columns(bundle.encoder, [{"item_history": [2, 8], "item": 0, "tags": [], "price": 0}])
    user = onnx_runner(str(tmp_path / "out/model.onnx"))({history.name: history.of(bundle.encoder, columns)})["user"]
    scores = description.catalogue["blend"]["model"] * np.stack(items.vector) @ user[0] + items.bias
    lists = found.model.recommend({"item_history": [2, 8]}, k=9).to_pandas().query("item not in (2, 8)")
    np.testing.assert_allclose(scores.set_axis(items.item)[lists.item], lists.prediction, atol=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("with_xla")
def test_a_resumed_run_and_two_replicas_with_sharded_tables_give_the_same_model(found, tmp_path):
    one, two = (on_copy(found.job, tmp_path / name, train__steps=36, train__shard_tables=True) for name in "ab")
    (stop := Event()).set()
    with pytest.raises(Interrupted):
        train_here(one, stop=stop)
    train_here(one)
    assert report_of(one)["resumed_from_step"] > 0
    train_here(two, replicas=2)
    for name, table in tables_of(one).items():
        np.testing.assert_allclose(tables_of(two)[name], table, atol=2e-4)


@pytest.mark.slow
def test_days_without_repeats_go_through_warm_starts_refits_and_the_gate(spark, tmp_path):
    events = events_of(1, repeats=False, users=500, count=6000, days=2)
    events.loc[events.index[-40:], "item"] = NEW_ITEMS[0]
    sections = {"promote": {"to": str(tmp_path / "live"), "tolerance": 1}, "split": {"valid": 0.1, "test": 0.1}}
    for day in (1, 2):
        own = events[(events.time - START).dt.days + 1 == day]
        train = {"epochs": 2, "batch_size": 128, "init_from": str(tmp_path / "live"), "cold_start": True}
        (folder := tmp_path / str(day)).mkdir()
        date = f"2026-03-0{day}"
        job = job_for(folder, own, workdir=str(tmp_path / date), as_of=date, train=train, **sections)
        result = sparkwide.run(job, spark=spark, promote=True)
        assert result.verdict.promoted, result.verdict.reasons
    assert result.verdict.metrics["candidate"]["ndcg@10"] == pytest.approx(result.metrics["test"]["ndcg@10"])
    assert result.verdict.metrics["live"]["rows"] == result.metrics["test"]["rows"]
    assert str(NEW_ITEMS[0]) in result.model.embeddings("item")["value"].to_pylist()  # Only the refit has seen it.
    table = pd.read_parquet(Path(job.workdir, "predictions"))
    assert len(table) == 5 * own.user.nunique()
    assert table.merge(events).empty  # The first day's items are left out too.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop_duplicates("user"), "Each 'user' has one event only"),
        (lambda x: x.assign(item=1), "Every event has the same 'item'"),
        (lambda x: x.assign(time=START), "all have the same 'time'"),
        (lambda x: x.assign(time="soon"), "column 'time', which must hold times"),
    ],
)
@pytest.mark.slow
def test_a_log_that_teaches_nothing_is_refused(spark, tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        encode(spark, job_for(tmp_path, change(events_of(0, repeats=True, count=300, users=40)), join=[], features=[]))


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"history": None}, r"needs \[history\]"),
        ({"label": {"task": "retrieval", "column": "y"}}, "takes no column"),
        ({"model": {"type": "din"}}, "go together"),
        ({"split": {"key": "user"}}, "split by history.time"),
        ({"score": {"reasons": 2}}, "score.reasons does not apply"),
        ({"features": {"columns": "item", "encoding": "target"}}, "does not apply to retrieval"),
        ({"features": {"cross": ["user", "item"]}}, "depends on both 'item' and 'user'"),
    ],
)
def test_what_retrieval_cannot_do_is_refused_by_name(spark, tmp_path, sections, message):
    with pytest.raises(JobError, match=message):
        encode(spark, job_for(tmp_path, events_of(0, repeats=True, count=300), join=[], **{"features": []} | sections))


def test_mlflow_serves_the_towers_score(found, tmp_path):
    rows = [{"user": "u1", "item": 1}, {"user": "u2", "item": 2}]
    served = mlflows_predictions(found.folder / "work/model", tmp_path / "mlflow", json.dumps(rows))
    np.testing.assert_allclose(served, found.model.predict(rows), atol=1e-6)
