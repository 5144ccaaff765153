"""The tutorial, as it is written."""

import json
import re
import runpy
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import sparkwide
from sparkwide import demo
from tests.integration.conftest import ROOT, environment, succeed
from tests.test_docs import blocks

PAGE = ROOT / "docs/tutorial.md"


def test_from_the_raw_file_to_a_daily_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo.prepare()
    script = f"source {Path(sys.prefix, 'bin/activate')}\n" + "".join(blocks(PAGE, "sh"))
    said = succeed("bash", "-ec", script, env=environment(XLA_FLAGS=""))  # these models are worth optimizing
    Path("why.py").write_text("".join(blocks(PAGE, "python")))
    runpy.run_path("why.py")

    first, second = (json.loads(Path(f"work/{name}/metrics.json").read_text())["test"] for name in ("delays", "winds"))
    assert (first["rmse"], first["baseline_rmse"]) == pytest.approx((16, 27), abs=1)
    assert second["rmse"] < first["rmse"]
    assert re.search(r"rmse .* to -\d", said), "compare finds the gain real"
    scored_by = pq.read_table("work/daily/predictions/dt=2013-11-01")["model_id"].unique().to_pylist()
    assert scored_by == [sparkwide.load("work/daily/live").model_id]
