"""The tutorial, as it is written."""

import json
import re
import runpy
import sys
from pathlib import Path

import pandas as pd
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
    assert (first["rmse"], first["baseline_rmse"]) == pytest.approx((15, 27), abs=1)
    assert second["rmse"] < first["rmse"]
    assert re.search(r"rmse .* to -\d", said), "compare finds the gain real"
    scored_by = pq.read_table("work/daily/predictions/dt=2013-11-01")["model_id"].unique().to_pylist()
    assert scored_by == [sparkwide.load("work/daily/live").model_id]


def test_from_an_event_log_through_retrieval_and_ranking_to_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = PAGE.with_name("tutorial-logs.md")
    succeed(
        "bash", "-ec", f"source {Path(sys.prefix, 'bin/activate')}\n" + "".join(blocks(page, "sh")), env=environment()
    )
    Path("serve.py").write_text("".join(blocks(page, "python")))
    runpy.run_path("serve.py")

    assert len(Path("rank.toml").read_text().splitlines()) < 40
    best, items = pq.read_table("spark-warehouse/best_items").to_pandas(), pd.read_csv("items.csv")
    assert best.groupby("user").size().tolist() == [5] * 600
    assert items.in_stock[best.item.astype(int)].all()
    assert (best.item.astype(int) % 20 == best.user.astype(int) % 20).mean() > 0.9
