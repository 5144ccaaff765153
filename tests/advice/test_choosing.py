"""A job with no features gets those that `init` would write, and keeps them from stage to stage and day to day."""

import json

import numpy as np
import pandas as pd
import pytest

import sparkwide
from sparkwide import Job, JobError, load_job
from sparkwide.advice.choosing import completed
from sparkwide.dataset.recipe import effective, row_settings
from sparkwide.dataset.stage import encode
from tests.advice.support import command


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_prices(path, seed=0, shops=60):
    random = np.random.default_rng(seed)
    shop, size = random.integers(0, shops, 3000), random.normal(size=3000)
    price = 20 + 3 * np.cos(shop) + size + random.normal(0, 0.3, 3000)
    rows = {"id": np.arange(3000) + 3000 * seed, "shop": [f"s{x}" for x in shop], "size": size, "price": price}
    pd.DataFrame(rows).to_csv(path, sep=";", index=False)
    return str(path)


def bare(path, **sections):
    return Job.of(**{"workdir": "work", "input": {"path": path}, "label": {"column": "price"}} | sections)


@pytest.mark.slow
def test_a_bare_job_encodes_as_inits_does_until_its_input_changes(spark):
    command("init", path := write_prices("prices.csv"), "--label", "price")
    job = completed(spark, bare(path))
    assert effective(row_settings(job)) == effective(row_settings(load_job("job.toml")))
    assert (job.label.task, job.input.keys) == ("regression", ("id",))

    encode(spark, job)
    assert completed(spark, bare(path)) == job
    write_prices(path, shops=5)
    assert "target" not in {block.encoding for block in completed(spark, bare(path)).features}


def test_what_a_derived_label_is_made_from_is_no_feature(spark):
    derive = {"dear": "price + size * 10 > 22", "area": "size * size"}
    job = completed(spark, bare(write_prices("prices.csv"), label={"column": "dear"}, derive=derive))
    assert {name for block in job.features for name in block.columns} == {"shop", "area"}
    with pytest.raises(JobError, match=r"not chosen for a job with \[\[join\]\]"):
        completed(spark, bare("prices.csv", join=[{"path": "shops", "on": "shop"}]))


@pytest.mark.slow
def test_the_stages_and_the_next_days_keep_the_first_choice(spark, tmp_path):
    (tmp_path / "job.toml").write_text("""
        workdir = "work/${date}"
        input.path = "${date}.csv"
        label.column = "price"
        model.hidden = [16]
        train = { init_from = "live", cold_start = true, epochs = 4 }
        promote = { to = "live", when_unsure = "promote" }
        [score]
    """)
    write_prices("2024-05-01.csv")
    for stage in ("encode", "train", "evaluate", "promote", "score"):
        command(stage, "job.toml", "--var", "date=2024-05-01")
    first = sparkwide.load("live")

    # On its own, the third day would get no target statistics, since it has few shops.
    write_prices("2024-05-02.csv", seed=1)
    write_prices("2024-05-03.csv", seed=2, shops=30)
    result = sparkwide.run(load_job("job.toml", variables={"date": "2024-05-03"}), spark=spark, promote=True)
    report = json.loads((tmp_path / "work/2024-05-03/train.json").read_text())
    assert (report["init_from"], report["days"]) == (first.model_id, ["2024-05-01", "2024-05-02", "2024-05-03"])
    assert "shop:target" in (tmp_path / "work/2024-05-03/model/manifest.json").read_text()
    assert result.metrics["test"]["rmse"] < result.metrics["test"]["baseline_rmse"] / 3
