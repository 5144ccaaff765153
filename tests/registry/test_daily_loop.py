import shutil
import sys

import pyarrow.parquet as pq
import pytest
import tomlkit

import sparkwide
from sparkwide import JobError, cli
from tests.running import changed, train_here


@pytest.mark.slow
def test_one_command_trains_gates_and_scores_with_the_live_model(spark, trained, tmp_path, monkeypatch, capsys, caplog):
    def day(as_of, **settings):
        shutil.copytree(trained.job.workdir, tmp_path / as_of)
        keys = {"workdir": str(tmp_path / as_of), "as_of": as_of, "promote": {"to": live}, "score": {}}
        return changed(trained.job, **keys | settings)

    def scorers(job):
        return set(pq.read_table(f"{job.workdir}/predictions")["model_id"].to_pylist())

    live, first_id = str(tmp_path / "live"), trained.result.model.model_id
    first = day("2024-10-01")
    with pytest.raises(JobError, match=r"no model is live yet\. Add --promote"):
        sparkwide.run(changed(first, score__model=live), spark=spark)
    with pytest.raises(JobError, match="cannot take a DataFrame"):
        sparkwide.run(first, spark.range(1), promote=True)
    assert sparkwide.run(first, spark=spark, promote=True).verdict.promoted
    assert scorers(first) == {first_id} == {sparkwide.load(live).model_id}

    backfill = day("2024-9-30", model={"type": "wide"}, train={"epochs": 1})
    backfill_id = train_here(backfill).model_id
    (job_file := tmp_path / "job.toml").write_text(tomlkit.dumps(backfill.settings()))
    monkeypatch.setattr(sys, "argv", ["sparkwide", "run", str(job_file), "--promote"])
    with pytest.raises(SystemExit) as ending:
        cli.main()
    assert (ending.value.code, "no model from 2024-9-30 or before" in capsys.readouterr().err) == (2, True)
    assert not (tmp_path / "2024-9-30/predictions").exists()
    sys.argv += ["--set", f"score.model={backfill.workdir}/model"]
    with pytest.raises(SystemExit) as ending:
        cli.main()
    assert (ending.value.code, "backfill never displaces" in capsys.readouterr().err) == (3, True)
    assert scorers(backfill) == {backfill_id}

    assert sparkwide.run(changed(backfill, as_of="2024-10-02", score__model=live), spark=spark).verdict is None
    assert f"come from model {first_id}, but the metrics describe {backfill_id}" in caplog.text

    assert not sparkwide.promote(backfill, spark=spark).promoted
    assert sparkwide.promote(backfill, spark=spark, force=True).promoted
    assert sparkwide.load(live).model_id == backfill_id
    assert sparkwide.rollback(live) == first_id == sparkwide.load(live).model_id


@pytest.mark.slow
def test_a_run_with_no_date_scores_after_its_model_has_displaced_its_own_parent(spark, trained, tmp_path):
    live = str(tmp_path / "live")
    shutil.copytree(trained.job.workdir, tmp_path / "first")
    first = changed(trained.job, workdir=str(tmp_path / "first"), promote={"to": live, "tolerance": 1}, score={})
    assert sparkwide.promote(first, spark=spark).promoted
    second = changed(first, workdir=str(tmp_path / "second"), train={"init_from": live, "steps": 1})
    result = sparkwide.run(second, spark=spark, promote=True)
    assert result.verdict.promoted
    assert set(pq.read_table(f"{second.workdir}/predictions")["model_id"].to_pylist()) == {result.model.model_id}
