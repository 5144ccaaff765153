"""Copies of a row share its split and its fold. Rows that agree by chance do not, and a group is never divided."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkwide import DataError, Job
from sparkwide.dataset.copies import Identity, Sample, Sampler
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.stage import encode
from sparkwide.sources.rows import columns_of
from tests import running


def noise(count, seed=0, rate=0.5):
    random = np.random.default_rng(seed)
    columns = {
        "user": random.integers(0, count, count),
        "x": random.random(count),
        "site": random.integers(0, 8, count),
    }
    return pd.DataFrame(columns | {"slot": random.integers(0, 20, count), "y": random.random(count) < rate})


def copied(rows, times):
    return rows.loc[rows.index.repeat(times)].reset_index(drop=True)


def with_ids(rows):
    return rows.assign(id=range(len(rows)))


def identity_of(rows, features):
    """Samples the rows in batches, as the reading tasks do."""
    sampler, found, repeated = Sampler([x for x in rows if x != "y"], features, len(rows)), [], []
    for batch in pa.Table.from_pandas(rows.sample(frac=1, random_state=0), preserve_index=False).to_batches(30_000):
        columns, every = columns_of(batch), np.ones(len(batch), bool)
        found += sampler(columns, columns["y"].digest(), ~every, every).tolist()
        repeated.append(1 - len(np.unique(columns.digest(sampler.columns)[:2048])) / min(len(batch), 2048))
    return Sample(sampler, np.array(found, np.uint64).reshape(-1, 3 + len(sampler.columns)), len(rows)).identity(
        np.mean(repeated)
    )


RICH, RARE, MANY = noise(3000), noise(3000, rate=0.02), noise(100_000)
BY_FEATURES, BY_CHANCE = Identity(columns=("user", "x")), Identity(is_numbered=True)
CASES = {
    "distinct rows": (with_ids(RICH), ["user", "x"], Identity()),
    "exact copies": (copied(RICH, 3), ["user", "x"], Identity()),
    "exact copies of one rich column": (copied(RICH[["x", "y"]], 3), ["x"], Identity()),
    "a few exact copies": (copied(RICH[:8], 2), ["user", "x"], Identity()),
    "copies under new ids": (with_ids(copied(RICH, 3)), ["user", "x"], BY_FEATURES),
    "copies among many rows": (with_ids(copied(MANY, 2)), ["user", "x"], BY_FEATURES),
    "one row in thirty copied": (with_ids(copied(RICH, 1 + (RICH.index % 30 == 0))), ["user", "x"], BY_FEATURES),
    "rare positives upsampled": (with_ids(copied(RARE, 1 + 49 * RARE.y)), ["user", "x"], BY_FEATURES),
    "copies that another column shows": (
        with_ids(copied(RICH, 3)),
        ["user"],
        Identity(columns=("user", "x", "site", "slot")),
    ),
    "copies of one column under new ids": (
        with_ids(copied(RICH[["x", "y"]], 3)),
        ["x"],
        Identity(columns=("x",)),
    ),
    "small columns with ids": (with_ids(RICH[["site", "slot", "y"]]), ["site", "slot"], Identity()),
    "a label that small columns settle": (
        with_ids(RICH[["site", "slot"]].assign(y=RICH.site < RICH.slot)),
        ["site", "slot"],
        Identity(),
    ),
    "a label that one of two equal small columns settles": (
        with_ids(RICH[["site"]].assign(name=RICH.site + 10, y=RICH.site > 4)),
        ["site"],
        Identity(),
    ),
    "columns that follow from the user": (
        with_ids(RICH[["user", "y"]].assign(age=RICH.user % 70)),
        ["user", "age"],
        Identity(),
    ),
    "small columns alone": (RICH[["site", "slot", "y"]], ["site", "slot"], BY_CHANCE),
    "one small column in many rows": (MANY[["site", "y"]], ["site"], BY_CHANCE),
    "users alone": (RICH[["user", "y"]], ["user"], BY_CHANCE),
}


@pytest.mark.parametrize("name", CASES)
def test_copies_are_told_from_rows_that_agree_by_chance(name):
    rows, features, wanted = CASES[name]
    assert identity_of(rows, features) == wanted


def job_on(rows, folder, features, **sections):
    rows.to_parquet(folder / "rows.parquet")
    source = {"path": str(folder / "rows.parquet")} | sections.pop("input", {})
    return Job.of(
        workdir=str(folder / "work"), input=source, **{"label": {"column": "y"}, "features": features} | sections
    )


def stored(encoded, split):
    return running.stored(encoded, split).to_pandas()


def test_copies_under_new_ids_share_their_split_and_their_fold(spark, tmp_path):
    rows = with_ids(copied(noise(1000).assign(user=range(1000)), 3))
    features = [{"columns": "x", "encoding": "numeric"}, {"columns": "user", "encoding": "target"}]
    encoded = encode(spark, job := job_on(rows, tmp_path, features, input={"keys": "id"}))
    trained, tested = stored(encoded, "train"), stored(encoded, "test")
    assert len(tested) == pytest.approx(300, abs=100)
    assert not set(trained["f0_x"]) & set(tested["f0_x"])
    assert {count for _, count in trained["f1_user"]} == {0}, "a row has seen the label of its copy"
    again = Plan(spark, job, None, encoded.manifest.recipe).replay(encoded.encoder, "test")
    assert sorted(row.id for row in again.collect()) == sorted(keys["id"] for keys in tested["carried"])


def test_rows_of_one_small_column_are_split_like_any_others_and_found_again(spark, tmp_path):
    encoded = encode(spark, job := job_on(RICH[["site", "y"]], tmp_path, [{"columns": "site", "encoding": "ids"}]))
    tested = stored(encoded, "test")
    assert (len(tested), tested["f0_site"].nunique()) == (pytest.approx(300, abs=60), 8)
    again = Plan(spark, job, None, encoded.manifest.recipe).replay(encoded.encoder, "test").toPandas()
    assert sorted(zip(again.site, again.y, strict=True)) == sorted(zip(tested.f0_site, tested.label, strict=True))


def test_a_test_file_that_copies_training_rows_is_refused(spark, tmp_path):
    with_ids(RICH)[:500].assign(id=lambda x: x.id + 10**6).to_parquet(tmp_path / "test.parquet")
    split = {"by": "files", "valid": 0, "test": str(tmp_path / "test.parquet")}
    with pytest.raises(DataError, match="100% of the held-out rows are copies of training rows"):
        encode(spark, job_on(with_ids(RICH), tmp_path, [{"columns": ["user", "x"], "buckets": 99}], split=split))


@pytest.mark.parametrize("sections", [{"label": {"column": "y", "group": "visit"}}, {"split": {"key": "visit"}}])
def test_a_group_that_lasts_across_a_boundary_stays_where_it_began_without_its_later_rows(spark, tmp_path, sections):
    rows = noise(100).assign(t=range(100), visit=np.arange(100) // 7)
    split = {"by": "time", "column": "t", "valid": 60, "test": 80} | sections.get("split", {})
    features = [{"columns": "t", "encoding": "ids", "buckets": 100}]
    encoded = encode(spark, job_on(rows, tmp_path, features, **sections | {"split": split}))
    found = [sorted(stored(encoded, split)["f0_t"]) for split in ("train", "valid", "test")]
    assert found == [list(range(60)), list(range(63, 80)), list(range(84, 100))]
    assert encoded.manifest.rows.dropped == 7


def test_a_ranking_whose_groups_all_have_one_row_is_refused(spark, tmp_path):
    label = {"column": "y", "task": "ranking", "group": "id"}
    with pytest.raises(DataError, match="Each group of 'id' has one row"):
        encode(spark, job_on(with_ids(RICH[:200]), tmp_path, [{"columns": "site", "buckets": 9}], label=label))
