"""`tune` and `compare`, as a user calls them."""

import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import tomlkit

import sparkwide
from tests import generated
from tests.advice.support import command

pytestmark = pytest.mark.integration


def test_a_killed_search_goes_on_and_its_best_job_beats_the_start(spark, tmp_path):
    clicks = generated.write(generated.clicks(3000), tmp_path / "clicks.parquet")
    space = {"optimizer.wide.learning_rate": {"low": 0.05, "high": 0.3, "log": True}, "train.epochs": [1, 2]}
    settings = generated.settings(
        tmp_path,
        clicks,
        features=generated.FEATURES[:2],
        model={"type": "wide"},
        optimizer={"wide": {"learning_rate": 0.001}},
        tune={"space": space},
    )
    (job := tmp_path / "job.toml").write_text(
        "# Mine.\n" + tomlkit.dumps(settings).replace("0.001", "0.001  # too low")
    )
    arguments, work = ["tune", job, "--trials", 4, "-o", tmp_path / "best.toml"], tmp_path / "work"

    def trials():
        return {x["number"]: x for file in work.glob("tuning/*/*/trial.json") if (x := json.loads(file.read_text()))}

    with subprocess.Popen([sys.executable, "-m", "sparkwide", *map(str, arguments)]) as process:
        while process.poll() is None and not any(trial["score"] for trial in trials().values()):
            time.sleep(0.1)
        for child in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    before, encoded = trials(), (work / "encoded/manifest.json").stat().st_mtime_ns
    assert not all(trial["score"] for trial in before.values())

    # Without its test split, the data would be encoded again. So it is made unreadable, at the same size.
    (test := next(work.glob("encoded/test/*.parquet"))).rename(kept := tmp_path / "kept")
    test.write_bytes(bytes(kept.stat().st_size))
    assert "Of 4 trials" in command(*arguments)
    kept.replace(test)
    assert all(trials()[n] == x if x["score"] else trials()[n]["settings"] == x["settings"] for n, x in before.items())
    assert (work / "encoded/manifest.json").stat().st_mtime_ns == encoded
    assert re.match(r"(?s)# Mine\..*learning_rate = 0\.\d+  # too low", (tmp_path / "best.toml").read_text())

    sparkwide.run(sparkwide.load_job(tmp_path / "best.toml"), spark=spark)
    losses = [x["loss"] for x in json.loads((work / "train.json").read_text())["validations"]]
    assert min(losses) == pytest.approx(min(trial["score"] for trial in trials().values()), rel=1e-5)

    best = Path(shutil.copytree(work, tmp_path / "best"))
    start = sparkwide.run(sparkwide.load_job(job), spark=spark).metrics["test"]["logloss"]
    shown, better = command("compare", work, best), json.loads((best / "metrics.json").read_text())["test"]["logloss"]
    assert re.search(r"optimizer.wide.learning_rate +0.001 +0\.\d+", shown)
    assert "model." not in shown
    assert re.search(rf"logloss +{start:.4f} +{better:.4f} +{better / start - 1:+.2%} +-[\d.]+% to -", shown)

    (tmp_path / "best.toml").write_text("# Edited.")
    with pytest.raises(sparkwide.JobError, match="exists"):
        command(*arguments)
