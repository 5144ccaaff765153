"""What a live pointer knows of its days: backfills, rollbacks, retention and status."""

import json
import shlex
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest

import sparkwide
from sparkwide import JobError, pipeline
from sparkwide.dataset.days.record import Day
from sparkwide.dataset.stage import encode
from sparkwide.errors import EmptyDay
from sparkwide.evaluation.verdict import Verdict
from sparkwide.inference.scoring.choosing import scoring_model
from sparkwide.models.bundle import Bundle
from sparkwide.registry import live as registry
from sparkwide.registry import retention
from sparkwide.registry.journal import Journal
from sparkwide.registry.stage import pass_over, promote
from sparkwide.registry.status import Status
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.storage.workdir import Workdir
from tests import generated
from tests.paths import STORED
from tests.running import train_here
from tests.storage.test_compatibility import each_version, moved

JOB = """
workdir = "work/${date}"
input = { path = "${date}.parquet", keys = "id" }
label.column = "click"
features = [{ columns = ["site", "item"], encoding = "onehot" }]
model.type = "wide"
train = { init_from = "it's live", cold_start = true, epochs = 2 }
promote = { to = "it's live", tolerance = 1, max_auc_drop = 1, max_calibration_error = 1, keep = 2 }
score = { path = "out $${x}", partition.dt = "${date}" }
spark."spark.hadoop.fs.s3a.secret.key" = "made-up"
"""


def date_of(day):
    return f"2026-03-{day:02}"


class Days:
    """Moves a pointer as `promote` does, with copies of one stored model under new ids."""

    def __init__(self, folder):
        self.folder, self.root = folder, Location.of(folder / "live")
        self.model = Bundle.open(Location.of(STORED / "runs-2/dcn/model"))

    def job(self, day, **settings):
        keys = generated.settings(self.folder, "rows", workdir=str(self.folder / date_of(day)), as_of=date_of(day))
        return sparkwide.Job.of(**keys, **{"promote": {"to": str(self.root)}, "score": {}} | settings)

    def run(self, day, name, *, promoted=True, keep=None, days=()):
        workdir = Workdir.of(self.job(day).workdir)
        workdir.model.delete()
        self.model.root.copy_to(workdir.model)
        manifest = self.model.manifest
        manifest.changed(model_id=name, data=manifest.data.changed(days=days), format_version=3).write(workdir.model)
        bundle = Bundle.open(workdir.model)
        entry = Promotion(model_id=name, as_of=date_of(day), workdir=str(workdir.root))
        if promoted:
            registry.switch(self.root, Pointer.find(self.root), bundle, entry)
        else:
            registry.record_refusal(self.root, entry)
        figures = {"logloss": 0.5, "baseline_logloss": 0.6, "mean_prediction": 0.3, "mean_label": 0.2}
        verdict = Verdict(
            promoted=promoted,
            candidate=name,
            live=None,
            as_of=entry.as_of,
            reasons=[] if promoted else ["<b>it is worse</b>"],
            findings=[],
            metrics={"candidate": figures},
            pointer=str(self.root),
        )
        verdict.write(workdir.root)
        Journal(self.root).note_verdict(verdict, bundle, entry.workdir)
        if keep:
            retention.prune(self.root, keep, spared=workdir.root)

    def bundles(self):
        return sorted(folder.name for folder in (self.root / "bundles").children())


@pytest.fixture
def days(tmp_path):
    return Days(tmp_path)


@pytest.mark.parametrize("names_the_pointer", [False, True])
def test_a_day_is_scored_by_the_model_that_was_live_then(days, names_the_pointer):
    def scorer(day):
        return scoring_model(days.job(day, score={"model": str(days.root)} if names_the_pointer else {})).model_id

    for day, name in ((2, "a"), (3, "b"), (3, "b2"), (4, "refused"), (6, "c"), (7, "bad")):
        days.run(day, name, promoted=name != "refused")
    registry.roll_back(days.root)
    assert list(map(scorer, range(2, 9))) == ["a", "b2", "b2", "b2", "c", "c", "c"]
    retention.prune(days.root, 2, spared=days.root)
    with pytest.raises(JobError, match=r"promote\.keep has removed the model that was live on 2026-03-02"):
        scorer(2)
    with pytest.raises(JobError, match="no model from 2026-03-01 or before"):
        scorer(1)


@pytest.mark.parametrize("keep", [1, 2, 3])
def test_reruns_of_one_day_push_out_no_other_day(days, keep):
    for day, name in ((1, "a"), (2, "b"), (3, "c1"), (3, "c2"), (3, "c3"), (3, "c4")):
        days.run(day, name, keep=keep)
    assert days.bundles() == ["a"] * (keep == 3) + ["b", "c3", "c4"]
    assert Bundle.find(days.root, before=date_of(3)).model_id == "b"


def test_the_number_of_models_levels_off_whatever_becomes_of_the_days(days):
    died = days.folder / date_of(2)
    shutil.copytree(STORED / "runs-2/unfinished/work", died)
    Journal(days.root).note_start(date_of(2), str(died))
    counts = []
    for day in range(3, 27):
        days.run(day, f"m{day}", promoted=day % 4 != 0, keep=2)
        if day % 4 == 1:
            days.run(day, f"again{day}", promoted=False, keep=2)
        if day % 4 == 2:
            registry.roll_back(days.root)
            counts.append(len(list(days.folder.rglob("network.onnx"))))
    assert len(set(counts[2:])) == 1, counts
    verdicts = {day.date: day.verdict for day in Status.of(days.root).days}
    assert [verdicts[date_of(day)] for day in range(2, 7)] == [
        "not judged",
        "promoted",
        "refused",
        "promoted",
        "rolled back",
    ]
    assert not (died / "encoded").exists()
    assert not (died / "checkpoints").exists()


def test_a_model_that_never_met_the_gate_is_not_pruned(days):
    shutil.copytree(days.model.root.path, own := days.folder / "experiment/model")
    Journal(days.root).note_start(date_of(1), str(own.parent))
    for day in (2, 3, 4):
        days.run(day, f"m{day}", keep=2)
    assert Bundle.find(Location.of(own))


def test_status_shows_every_day_after_its_workdir_is_gone(days, command):
    aside = Day(date=date_of(2), state="set aside", rows=7, reason="its labels are all 1")
    days.run(1, "a")
    days.run(2, "b", promoted=False)
    days.run(4, "c", days=(Day(date=date_of(1), state="learned", rows=9), aside))
    days.run(1, "a", promoted=False)  # A backfill changes neither its day's verdict nor the calendar.
    pass_over(days.job(5), EmptyDay("No rows."))
    days.run(6, "d", promoted=False, days=(aside, Day(date=date_of(4), state="learned", rows=8)))
    for workdir in days.folder.glob("2026-*"):
        shutil.rmtree(workdir)

    found = Status.of(days.root).days
    assert [(day.verdict, day.state) for day in found] == [
        *[("promoted", ""), ("refused", "set aside"), ("", "missing")],
        *[("promoted", "learned"), ("", "empty"), ("refused", "")],
    ]
    assert (found[3].rows, found[3].loss, found[3].calibration) == (8, 0.5, pytest.approx(1.5))
    for _ in range(2):
        status, said = command("status", days.root)
        assert (status, "Missing: 2026-03-03" in said, "its labels are all 1" in said) == (0, True, True)
    page = Path(days.root.path, "status.html").read_text()
    assert (page.count("<svg"), "<b>it is" in page, "&lt;b&gt;it is worse" in page) == (3, False, True)

    (own := days.folder / "mine.html").write_text("mine")
    assert (command("status", days.root, "-o", own)[0], own.read_text()) == (2, "mine")
    assert command("status", days.folder)[0] == 2


def test_status_fails_once_the_pointer_has_stood_still_for_three_days(days, command):
    days.run(1, "a")
    days.run(3, "b", promoted=False)
    assert command("status", days.root)[0] == 0
    pointer = Pointer.find(days.root)
    pointer.changed(moved_at=datetime.now(UTC) - timedelta(days=3)).write(days.root)
    status, said = command("status", days.root)
    assert (status, "has not moved for 3 days" in said) == (1, True)
    pointer.write(days.root)
    days.run(4, "c", promoted=False)
    status, said = command("status", days.root)
    assert (status, "the runs have reached 2026-03-04" in said) == (1, True)


@each_version
def test_a_released_pointer_has_a_status_and_rolls_back(runs, tmp_path, command):
    live = moved(runs / "days", tmp_path) / "live"
    status, said = command("status", live, "-o", tmp_path / "page.html")
    assert (status, said.count("promoted"), "<svg" in (tmp_path / "page.html").read_text()) == (0, 2, True)
    status, said = command("rollback", live)
    assert (status, "again for 2024-05-02 and each later day" in said) == (0, True)
    assert [day.verdict for day in Status.of(Location.of(live)).days] == ["promoted", "rolled back"]


@pytest.mark.slow
def test_the_commands_that_rollback_gives_rescore_what_the_bad_model_wrote(spark, tmp_path, monkeypatch, command):
    def run(day, **settings):
        generated.write(generated.clicks(2000, seed=day), f"{date_of(day)}.parquet")
        job = sparkwide.load_job("job.toml", settings, {"date": date_of(day)})
        encode(spark, job)
        model_id = train_here(job).model_id
        is_promoted = promote(spark, job).promoted
        pipeline.score(spark, job)
        return model_id, is_promoted

    def scorers():
        rows = pd.read_parquet(tmp_path / "out ${x}", columns=["dt", "model_id"])
        return list(rows.drop_duplicates().sort_values("dt").model_id)

    monkeypatch.chdir(tmp_path)
    Path("job.toml").write_text(JOB)
    (good, _), (bad, _) = run(1), run(2)
    assert not run(3, **{"promote.max_calibration_error": 0, "promote.max_rows_ratio": 1, "input.where": "item > 5"})[1]
    assert scorers() == [good, bad, bad]
    assert command("count", "job.toml", "--var", f"date={date_of(1)}", "--set", "input.where=slot < 9")[0] == 0
    assert json.loads(Path("work", date_of(1), "count.json").read_text())["input_rows"] == 2000

    monkeypatch.chdir(tmp_path / "work")
    status, said = command("rollback", tmp_path / "it's live")
    assert (status, [f"dt={date_of(day)} (model {bad})" in said for day in (1, 2, 3)]) == (0, [False, True, True])
    assert "spark.hadoop.fs.s3a.secret.key" in said
    assert not [file for file in (tmp_path / "it's live").rglob("*.toml") if "made-up" in file.read_text()]
    for line in (line for line in said.splitlines() if "sparkwide score" in line):
        _, directory, _, _, *arguments = shlex.split(line)
        monkeypatch.chdir(directory)
        status, said = command(*arguments)
        assert status == 0, said
    assert scorers() == [good] * 3
    assert command("score", "job.toml", "--var", f"date={date_of(2)}")[0] == 0
    assert scorers() == [good] * 3
    status, said = command("status", "it's live")
    assert (status, "drift" in said, "rolled back" in said) == (0, True, True)
