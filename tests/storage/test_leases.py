"""A workdir has one writer at a time, and encoded rows stay while they are read."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkwide import Job, JobError
from sparkwide.storage import leases
from sparkwide.storage.claims import claim
from sparkwide.storage.leases import Holder, Lease
from sparkwide.storage.location import Location
from sparkwide.storage.publishing import publishing

HOLD = """
import json, sys
from sparkwide import Job
from sparkwide.storage.claims import claim

with claim(Job.of(**json.loads(sys.argv[1])), sys.argv[2]):
    print(flush=True)
    sys.stdin.read()
"""


def job_in(workdir, **keys):
    return Job.of(workdir=str(workdir), label={"column": "y"}, features=[{"columns": "x"}], **keys)


def take(job, stage="train"):
    with claim(job, stage):
        pass


def tf_config(index, port=1):
    cluster = {"worker": [f"127.0.0.1:{port}", "127.0.0.1:2"]}
    return json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})


@pytest.fixture
def hold():
    """Starts another process, which stays within a stage until its input is closed."""
    started = []

    def start(job, stage="train", **environment):
        command = [sys.executable, "-c", HOLD, json.dumps(job.settings()), stage]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(process := subprocess.Popen(command, env=os.environ | environment, **pipes))
        assert process.stdout.readline()
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def test_the_second_writer_is_told_of_the_first_until_that_is_killed(tmp_path, hold):
    holder = hold(job := job_in(tmp_path))
    with pytest.raises(JobError, match=f"{tmp_path} is in use by process {holder.pid} on {socket.gethostname()}"):
        take(job, "evaluate")
    holder.kill()
    os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)  # dead, though its parent has yet to ask
    take(job)
    assert list(tmp_path.iterdir()) == []


def test_the_tasks_of_one_training_write_together(tmp_path, hold, monkeypatch):
    hold(job := job_in(tmp_path), TF_CONFIG=tf_config(0))
    monkeypatch.setenv("TF_CONFIG", tf_config(1))
    take(job)
    for outsider in (tf_config(0), tf_config(1, port=3)):
        monkeypatch.setenv("TF_CONFIG", outsider)
        with pytest.raises(JobError, match="is in use"):
            take(job)


def test_of_those_who_come_at_once_one_holds_it_at_a_time(tmp_path):
    start, inside, crowds = threading.Barrier(4), [], []

    def enter(_):
        lease = Lease(Location.of(tmp_path), "x")
        start.wait()
        with lease.alone(), lease.alone():
            inside.append(1)
            threading.Event().wait(0.02)
            crowds.append(len(inside))
            inside.pop()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(enter, range(4)))
    assert crowds == [1] * 4


def test_a_holder_on_another_machine_counts_while_it_renews_its_lease(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_RENEWED_EVERY_SECONDS", 0.05)
    ours, theirs = Lease(Location.of(tmp_path), "x"), Lease(Location.of(tmp_path), "x")
    theirs._we = Holder.this().changed(host="elsewhere")
    with theirs.shared():
        (file,) = tmp_path.glob("_lease*")
        assert ours.other_holder().host == "elsewhere"
        left_by_a_kill = file.read_bytes()
    file.write_bytes(left_by_a_kill)
    monkeypatch.setattr(leases, "_EXPIRES_AFTER_SECONDS", 0.2)
    assert (ours.other_holder(), file.exists()) == (None, False)


def test_shared_rows_are_not_replaced_while_another_workdir_trains_on_them(tmp_path, hold):
    def encode(name):
        with claim(job_in(tmp_path / "a"), "encode"), publishing(Location.of(tmp_path / "a/encoded")) as draft:
            (draft / name).write_bytes(b"")

    encode("first")
    reader = hold(sharing := job_in(tmp_path / "b", encoded=str(tmp_path / "a/encoded")))
    take(sharing.model_copy(update={"workdir": str(tmp_path / "c")}))
    with pytest.raises(JobError, match=f"is being read by process {reader.pid}"):
        encode("second")
    assert (tmp_path / "a/encoded/first").exists()
    reader.communicate()
    encode("second")
    assert (tmp_path / "a/encoded/second").exists()


def test_jobs_that_share_rows_take_turns_to_encode(tmp_path, hold):
    first = hold(job_in(tmp_path / "a", encoded=str(tmp_path / "rows")), "encode")
    with ThreadPoolExecutor(1) as thread:
        second = thread.submit(take, job_in(tmp_path / "b", encoded=str(tmp_path / "rows")), "encode")
        try:
            with pytest.raises(TimeoutError):
                second.result(0.7)
        finally:
            first.communicate()
        second.result()
