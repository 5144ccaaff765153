"""sparkwide replaces and removes only what it wrote. None of this needs a model to be trained."""

import json
import shutil
from pathlib import Path

import pytest

import sparkwide
from sparkwide import DataError, Job, JobError, SparkwideError, demo
from sparkwide.evaluation.report.insights import Insights
from sparkwide.models.bundle import Bundle
from sparkwide.outputs import check_outputs
from sparkwide.registry import live as registry
from sparkwide.registry import retention
from sparkwide.storage import ownership
from sparkwide.storage.claims import claim
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.storage.publishing import publishing
from tests.paths import STORED

STAGES = ("encode", "train", "evaluate", "promote", "score")
PART = "part-00007-2ca2a7ad-f6d2-4f79-a98e-5f2f07a5ec2d-c000.snappy.parquet"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def days(tmp_path):
    """Two days as the release left them."""
    folder = shutil.copytree(STORED / "runs-1/days", tmp_path / "days")
    for file in folder.rglob("*.json"):
        file.write_text(file.read_text().replace("/example", str(tmp_path)))
    return folder


def job_of(workdir=".", **keys):
    smallest = {"input": {"path": "rows.csv"}, "label": {"column": "y"}, "features": [{"columns": "x"}], "score": {}}
    return Job.of(workdir=str(workdir), **smallest | keys)


def put(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def publish(path, *names, manifest="manifest.json"):
    with publishing(Location.of(path), manifest) as draft:
        for name in (manifest, *names):
            (draft / name).write_bytes(b"{}")


def contents(folder="."):
    return {str(file): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("model/weights.pt", "mine"),
        ("model/manifest.json", '{"format_version": 1, "name": "mine"}'),
        ("model", "a file"),
        ("encoded/train/part-00000.parquet", "mine"),
        ("checkpoints/step-100/weights.npy", "mine"),
        ("checkpoints/step-000000100/notes.txt", "mine"),
        ("evaluation/.env", "mine"),
        ("score-rejected/why.txt", "mine"),
        ("predictions/.git/HEAD", "mine"),
        ("predictions/_archive/old.parquet", "mine"),
        (f"predictions/{PART}", "mine"),
        ("report.html", "<title>What I think of sparkwide</title>"),
        ("metrics.json", '{"test": {"rows": 5, "auc": 0.9}}'),
        ("train.json", '[{"text": "a", "label": 1}]'),
        ("score.json", "{}"),
        ("verdict.json", '{"promoted": true}'),
        ("report.html/index.html", "mine"),
    ],
)
def test_a_users_file_in_the_way_is_named_before_any_work(path, text):
    put(path, text)
    with pytest.raises(JobError, match="replaces only what it wrote") as refusal:
        sparkwide.run(job_of(promote={"to": "live"}), promote=True)  # which has not even an input
    assert Path(path).parts[0] in str(refusal.value)
    assert contents() == {path: text.encode()}


def test_a_stage_minds_only_its_own_outputs():
    for path in ("model/weights.pt", "evaluation/notes.txt", "report.html", "logs/app.log", "tensorboard/x"):
        put(path)
    before = contents()
    with claim(job_of(), "encode"), claim(job_of(), "score"):
        pass
    assert contents() == before


@pytest.mark.parametrize("name", ["notes.txt", "train/part-00001.parquet", ".env", "train/.mine.crc"])
def test_a_file_dropped_into_our_folder_stays_even_if_it_comes_during_the_work(name):
    def publish_again():
        with publishing(Location.of("out")):
            put(f"out/{name}")

    publish("out", "train/part-00000.parquet")
    with pytest.raises(JobError, match=f"holds '{name}'"):
        publish_again()
    ownership.remove(Location.of("out"))
    assert {f"out/{name}", "out/train/part-00000.parquet"} < contents().keys()


def test_what_we_add_later_and_what_a_kill_leaves_are_ours():
    class Later(Manifest):
        FILE = Insights.FILE

    publish("out", "a", "b")
    Later().write(Location.of("out"))
    put("out/.a.1234abcd")
    Path("out/manifest.json").unlink()
    publish("out", "c")
    assert contents().keys() == {"out/_sparkwide.json", "out/manifest.json", "out/c"}


def test_output_of_another_kind_is_not_replaced(days):
    publish("model", "weights")
    with pytest.raises(JobError, match="model holds"):
        check_outputs(job_of("work", score={"path": "model"}), ["score"])
    with pytest.raises(DataError, match="of another kind"):
        check_outputs(job_of("work", encoded=str(days / "work/2024-05-02/model")), ["encode"])


def test_a_link_to_our_output_stays_a_link_and_no_other_is_followed():
    Path("disk/encoded").mkdir(parents=True)
    Path("encoded").symlink_to("disk/encoded")
    for name in "ab":
        publish("encoded", name)
    ownership.remove(Location.of("encoded"))
    assert (Path("encoded").is_symlink(), Path("disk/encoded/b").exists(), Path("encoded/a").exists()) == (1, 1, 0)

    Path("encoded/link").symlink_to("nowhere")
    put("mine/data.csv")
    Path("model").symlink_to("mine")
    for path, stranger in (("encoded", "link"), ("model", "data.csv")):
        with pytest.raises(JobError, match=f"holds '{stranger}'"):
            publish(path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"input": {"path": "work/encoded/train/*.parquet"}}, "The input .* lies in .*work/encoded"),
        ({"input": {"path": "alias/evaluation/predictions"}}, "The input .* lies in .*work/evaluation"),
        ({"score": {"path": "out", "input": {"path": "out"}}}, "The input .* lies in score.path"),
        ({"score": {"path": "work"}}, "lies in score.path"),
        ({"score": {"path": "work/model/predictions"}}, "score.path lies in .*work/model"),
        ({"encoded": "work/model"}, "work/model lies in .*work/model"),
        ({"promote": {"to": "work/checkpoints"}}, "promote.to lies in .*work/checkpoints"),
    ],
)
def test_no_input_or_output_lies_in_an_output(keys, message):
    Path("alias").symlink_to("work")
    with pytest.raises(JobError, match=message):
        check_outputs(job_of("work", **{"promote": {"to": "live"}} | keys), STAGES)


def test_converting_refuses_a_folder_with_other_files():
    publish("out", "train/part-0", manifest="_manifest.json")
    check_outputs(job_of("work"), ["encode"], converted=Location.of("out"))
    put("out/README")
    with pytest.raises(JobError, match="holds 'README'"):
        check_outputs(job_of("work"), ["encode"], converted=Location.of("out"))


def test_all_that_the_release_wrote_is_ours_and_nothing_else_in_it(days):
    workdir = days / "work/2024-05-02"
    job = job_of(workdir, score={"path": "days/predictions", "partition": {"dt": "2024-05-02"}})
    check_outputs(job, ["score"])
    with claim(job, *STAGES):
        pass
    for name in ("model", "encoded", "checkpoints"):
        folders = list(STORED.rglob(name))
        assert folders
        for folder in folders:
            ownership.check(Location.of(folder))
    for name in ("model", "encoded", "checkpoints", "evaluation"):
        put(workdir / name / "mine.npy")
        with pytest.raises(JobError, match=r"holds 'mine\.npy'"):
            publish(workdir / name)


def test_retention_leaves_a_users_files_and_rows_that_another_workdir_shares(days, caplog):
    live, old = Location.of(days / "live"), days / "work/2024-05-02"
    bundle_id = Pointer.find(live).live.model_id
    newer = [Promotion(model_id=name, as_of=None, workdir=name) for name in "ab"]
    Pointer(promotions=(*Pointer.find(live).promotions, *newer)).write(live)
    for path in (old / "evaluation/notes.txt", days / "live/refused/a.json", days / "live/refused/notes.txt"):
        put(path)
    put(days / "live/bundles" / bundle_id / "card.md")
    with claim(job_of("other", encoded=str(old / "encoded")), "train"):
        pass

    retention.prune(live, keep=1, spared=Location.of("b"))
    assert sorted(child.name for child in old.iterdir() if child.is_dir()) == ["encoded", "evaluation"]
    assert [child.name for child in (days / "live/bundles").iterdir()] == [bundle_id]
    assert len(contents(days / "live/refused")) == 2
    assert "notes.txt" in caplog.text


def test_the_loser_of_two_promotions_at_once_leaves_no_bundle(days):
    candidate, live = Bundle.open(Location.of(STORED / "runs-1/dcn/model")), Location.of(days / "live")
    before = contents(days / "live")
    with pytest.raises(SparkwideError, match="changed during the comparison"):
        registry.switch(live, None, candidate, Promotion(model_id=candidate.model_id, as_of=None, workdir="w"))
    assert contents(days / "live") == before


def test_another_programs_pointer_is_refused():
    put("live/live.json", json.dumps({"version": 3}))
    with pytest.raises(DataError, match=r"live\.json is damaged or of another kind"):
        check_outputs(job_of(promote={"to": "live"}), STAGES)


def test_the_demo_keeps_an_edited_job_and_other_flights():
    _, flights = demo.prepare()
    put("work/flights/flights.toml", "# edited")
    job_file, _ = demo.prepare()
    assert "[label]" in job_file.read_text()
    put(flights)
    with pytest.raises(JobError, match=r"flights\.csv is not"):
        demo.prepare()
    assert sorted(contents().values()) == [b"# edited", b"mine"]
