"""A standalone cluster on two hosts, which are two network namespaces with a link between them."""

import json
import os
from pathlib import Path

import psutil
import pyspark
import pytest

from tests.integration.conftest import BIN, ROOT, connects, environment, listened_on, succeed, wait_for
from tests.platforms.conftest import agree, has_saved, options, predictions_in, trainers_under, written

HERE, THERE, STRANGER = "10.77.0.1", "10.77.0.2", "10.77.0.3"
MASTER = f"spark://{HERE}:7077"
TIMEOUT = 30


@pytest.fixture
def cluster(tmp_path, background):
    other = background("unshare", "--net", "sleep", "infinity")
    wait_for(lambda: os.readlink(f"/proc/{other.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
    hosts = {HERE: (), THERE: ("nsenter", f"--net=/proc/{other.pid}/ns/net")}
    succeed("ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", other.pid)
    for address, on_it in hosts.items():
        for command in (f"address add {address}/24 dev cable", "link set cable up", "link set lo up"):
            succeed(*on_it, "ip", *command.split())

    def start(address, role, *arguments):
        launcher = Path(pyspark.__file__).parent / "bin/spark-class"
        daemon = (launcher, f"org.apache.spark.deploy.{role}", "--host", address, "--webui-port", 0)
        return background(*hosts[address], *daemon, *arguments, env=environment(SPARK_LOCAL_IP=address))

    start(HERE, "master.Master", "--port", 7077)
    for address in hosts:
        start(address, "worker.Worker", "--cores", 1, "--memory", "2g", "--work-dir", tmp_path / address, MASTER)
    yield lambda state: succeed(*hosts[THERE], "ip", "link", "set", "cable", state)
    succeed("ip", "link", "delete", "cable")


def test_a_cut_link_ends_the_attempt_in_time_and_the_job_resumes(cluster, in_local_mode, tmp_path, background):
    job = written(
        tmp_path / "job.toml",
        workdir=str(tmp_path / "work"),
        input={"path": in_local_mode.path},
        train={"workers": 2, "checkpoint_steps": 3, "timeout": TIMEOUT},
        score={},
    )
    driver = background(
        *(BIN / "spark-submit", "--master", MASTER, *options({"spark.executor.cores": 1})),
        *(ROOT / "sparkwide/submit/main.py", "run", job),
        env=environment(SPARK_LOCAL_IP=HERE),
    )
    wait_for(lambda: has_saved(tmp_path / "work") or driver.poll() is not None, 400)
    trainers = trainers_under(psutil.Process())
    assert len(trainers) == 2
    servers = dict(listened_on(*trainers))
    assert servers.keys() == {HERE, THERE}
    succeed("ip", "address", "add", f"{STRANGER}/24", "dev", "cable")
    assert [connects(source, (THERE, servers[THERE])) for source in (HERE, STRANGER)] == [True, False]
    cluster("down")
    assert not psutil.wait_procs(trainers, 2 * TIMEOUT)[1], "they should not wait for Spark's own 120 s"
    cluster("up")
    assert driver.wait(400) == 0, driver.output.read_text()[-3000:]
    report = json.loads((tmp_path / "work/train.json").read_text())
    assert (report["workers"], 0 < report["resumed_from_step"] < report["steps"]) == (2, True)
    agree(predictions_in(tmp_path / "work/predictions"), in_local_mode.predictions)
