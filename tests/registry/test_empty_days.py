"""A day with no new rows fails no command, and never wipes predictions."""

import json
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import sparkwide
from sparkwide.dataset.stage import encode
from sparkwide.pipeline import refuse_early
from sparkwide.registry.status import Status
from sparkwide.storage.location import Location
from tests import generated
from tests.running import train_here

JOB = """
workdir = "work/${date}"
input = { path = "${date}.parquet", keys = "id" }
label.column = "click"
features = [{ columns = ["site", "item"], encoding = "onehot" }]
model.type = "wide"
train = { init_from = "live", cold_start = true, epochs = 2 }
promote = { to = "live", max_calibration_error = 1 }
score.path = "out"
"""


@pytest.mark.slow
def test_an_empty_day_is_no_failure(spark, tmp_path, monkeypatch, command):
    def job_of(day, **settings):
        return sparkwide.load_job("job.toml", settings, {"date": f"2026-03-0{day}"})

    def statuses(day, names, *more):
        return {name: command(*name.split(), "job.toml", "--var", f"date=2026-03-0{day}", *more)[0] for name in names}

    monkeypatch.chdir(tmp_path)
    Path("job.toml").write_text(JOB)
    for day, rows in ((1, 0), (2, 2000), (3, 0)):
        generated.write(generated.clicks(2000).slice(0, rows), f"2026-03-0{day}.parquet")
    generated.write(generated.clicks(50, seed=1), "asked.parquet")
    stages = ("encode", "train", "evaluate", "promote", "score", "run --promote")
    assert statuses(1, stages, "--set", "score.model=live", "--set", "train.window=2") == dict.fromkeys(stages, 0)

    Path("none").mkdir()
    unasked = job_of(2, **{"score.input.path": "none"})
    encode(spark, unasked, vet=partial(refuse_early, spark, unasked))  # Nothing to score does not make a day empty.
    live = train_here(job_of(2)).model_id
    assert statuses(2, ["promote", "score"]) == {"promote": 0, "score": 0}
    standing = pd.read_parquet("out")
    for more in ((), ("--set", "score.model=live"), ("--set", "score.input.path=2026-03-03.parquet")):
        assert statuses(3, [*stages, "run"], *more) == dict.fromkeys([*stages, "run"], 0)
    pd.testing.assert_frame_equal(pd.read_parquet("out"), standing)
    assert json.loads(Path("work/2026-03-03/verdict.json").read_text())["empty"]

    result = sparkwide.run(job_of(3, **{"score.input.path": "asked.parquet"}), spark=spark, promote=True)
    assert (result.model.model_id, result.metrics, result.verdict) == (live, {}, None)
    assert list(pd.read_parquet("out").model_id) == [live] * 50
    days = Status.of(Location.of("live")).days
    assert [(day.state == "empty", day.verdict) for day in days] == [(True, ""), (False, "promoted"), (True, "")]
