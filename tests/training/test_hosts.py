"""What differs between machines: containers, GPUs and stores."""

import logging
import os
import socket
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from sparkwide import JobError, host
from sparkwide.config import Train
from sparkwide.inference.scoring.stage import _check_arrived
from sparkwide.models.runtime import load_saved_model
from sparkwide.models.table import EmbeddingTable
from sparkwide.storage.location import Location
from sparkwide.storage.workdir import Workdir
from sparkwide.training import devices, listening
from sparkwide.training.cluster import addresses, preflight
from sparkwide.training.cluster.process import Launch, _visible, standing_by, worker_process
from sparkwide.training.feeding import as_int32, to_device
from sparkwide.training.group import Group
from sparkwide.training.loss_scale import LossScale
from sparkwide.training.plan import Training
from sparkwide.training.replica import Replica
from tests.integration.conftest import connects
from tests.running import changed


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/yarn/job/task", "yarn/job/memory.max"),
        ("5:cpu:/\n4:memory:/yarn/job", "memory/yarn/job/memory.limit_in_bytes"),
    ],
)
def test_the_limits_of_the_own_control_group_and_those_above_it_count(tmp_path, groups, file):
    (tmp_path / "cgroup").write_text(groups)
    assert tmp_path / file in host._memory_limit_files(tmp_path / "cgroup", tmp_path)


@pytest.mark.parametrize(
    ("addresses", "inherited", "visible"),
    [(["1"], None, ["1"]), (["1", "0"], "4,6", ["6", "4"]), (["0"], "GPU-a1", ["GPU-a1"]), (["6"], "4,6", ["6"])],
)
def test_sparks_gpu_addresses_count_within_those_that_the_executor_sees(addresses, inherited, visible):
    assert _visible(addresses, inherited) == visible


def test_tables_must_leave_room_for_a_step_and_for_finding_unique_ids(monkeypatch):
    monkeypatch.setattr(preflight.Machine, "this", lambda: preflight.Machine(1000, []))

    def check(table_bytes, rows, readers=1):
        layout = SimpleNamespace(training_bytes=lambda _: table_bytes, spaces=[SimpleNamespace(rows=rows)])
        preflight.check_room(None, Train(readers=readers), layout, 1)

    check(800, 10)
    for sizes in ((950, 0), (800, 20), (800, 10, 2)):
        with pytest.raises(JobError, match="a step needs room"):
            check(*sizes)


@pytest.mark.parametrize("settings", [{"train__average": 1}, {"train__absence_decay": 1}])
def test_the_estimate_of_memory_is_what_the_tables_take(trained, settings):
    training = Training.of(changed(trained.job, **settings))
    taken = sum(table.bytes for table in Replica(training, Group()).tables)
    assert training.layout.training_bytes(training.job.train) == pytest.approx(taken, rel=0.01)


@pytest.mark.parametrize(
    ("master", "settings", "warns"),
    [
        ("yarn", {"spark.executor.memory": "8g"}, True),
        ("yarn", {"spark.executor.memoryOverhead": "2048"}, False),
        ("k8s://there", {"spark.executor.memory": "8G"}, False),
        ("spark://there", {}, False),
    ],
)
def test_a_container_without_room_for_python_is_warned_of(master, settings, warns, caplog):
    with caplog.at_level(logging.WARNING):
        preflight._check_overhead(SimpleNamespace(conf=settings | {"spark.master": master}), 1.5 * 2**30)
    assert ("spark.executor.memoryOverhead=2g" in caplog.text) == warns


@pytest.mark.parametrize("scheme", ["dbfs", "maprfs"])
def test_a_uri_without_a_host_is_no_folder_here(scheme):
    place = Location.of(f"{scheme}:/models")
    assert place.uri == f"{scheme}:///models"
    with pytest.raises(JobError, match="mounted path"):
        place.exists()


def test_a_log_is_not_appended_to_on_a_volume(tmp_path, monkeypatch):
    monkeypatch.setattr("sparkwide.storage.location._MOUNTS", (str(tmp_path),))
    workdir = Workdir.of(str(tmp_path / "work"))
    (log := workdir.local_logs / "worker-0.log").write_text("said")
    assert not workdir.root.exists()
    workdir.keep_log(log)
    assert (workdir.logs / log.name).read_bytes() == b"said"


def test_ids_reach_the_device_unchanged_and_not_as_int32():
    ids = np.array([-1, 0, 2**31 - 1], np.int32)
    assert to_device(ids).dtype != tf.int32
    np.testing.assert_array_equal(tf.function(as_int32, jit_compile=True)(to_device(ids)), ids)


def test_a_table_too_large_for_tensorflows_scatter_is_loaded_under_xla(trained, monkeypatch):
    monkeypatch.setattr("sparkwide.models.table._INT32_ELEMENTS", 1)
    spec = Training.of(trained.job).layout.tables[0]
    table = EmbeddingTable(spec, spec.chain(trained.job.train), 5, ("constant", 0.0), 0)
    expected = table.state.numpy()
    expected[[3, 1]] = rows = np.random.default_rng(0).random((2, expected.shape[1]), np.float32)
    table.load(np.array([3, 1]), rows)
    assert table._compiled_write.experimental_get_tracing_count() == 1
    np.testing.assert_array_equal(table.state, expected)


@pytest.mark.parametrize("slope", [1e-4, 200.0], ids=["would vanish", "would overflow"])
def test_the_loss_scale_keeps_a_gradient_within_float16(slope):
    scale, weight = LossScale(), tf.ones(())

    def gradient(factor):
        with tf.GradientTape() as tape:
            tape.watch(weight)
            loss = tf.cast(tf.cast(weight, tf.float16) * slope, tf.float32) * slope
        return tape.gradient(loss, weight, factor) / factor

    assert float(scale.finite(gradient, tf.constant(0))) == pytest.approx(slope**2, rel=0.01)
    settled = float(scale.value)
    scale.finite(lambda _: tf.ones(()), tf.constant(999))
    assert float(scale.value) == 2 * settled


def test_predictions_that_the_driver_cannot_see_are_not_published(tmp_path):
    pq.write_table(pa.table({"prediction": [0.1, 0.2]}), tmp_path / "part-0.parquet")
    _check_arrived(Location.of(tmp_path), 2, "out")
    with pytest.raises(JobError, match="wrote 5 rows for out, and the driver finds 2"):
        _check_arrived(Location.of(tmp_path), 5, "out")


def test_scoring_leaves_the_gpus_visible_to_a_later_trainer(trained, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert load_saved_model(f"{trained.job.workdir}/model/saved_model", hide_gpus=True).signatures
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3"


def test_a_worker_that_stands_by_is_used_once_and_never_outlives_its_block(tmp_path):
    launch = Launch(tmp_path / "worker.log", threads=1)
    with standing_by(launch):
        (waiting,) = (child for child in psutil.Process().children() if "sparkwide.training" in child.cmdline())
        with worker_process(launch) as first:
            assert first.process.pid == waiting.pid
        with worker_process(launch) as second:
            assert second.process.pid != waiting.pid
    with standing_by(launch):
        pass
    assert not any("sparkwide.training" in child.cmdline() for child in psutil.Process().children())


def test_workers_on_one_host_meet_on_loopback_whatever_it_is_called():
    own = [x.address for found in psutil.net_if_addrs().values() for x in found if x.family == socket.AF_INET]
    given = [f"{name}:{port}" for port, name in enumerate(["localhost", "127.0.1.1", *own], 1)]
    assert addresses.endpoints(given, 1, 0) == [("127.0.0.1", port + 1) for port in range(len(given))]
    with pytest.raises(JobError, match="must be a host and a port"):
        addresses.endpoints(["localhost"], 0, 0)


def test_a_reserved_port_is_held_on_loopback_alone():
    with addresses.reserve_port(Train()) as holder:
        ip, port = holder.getsockname()
        assert ip == "127.0.0.1"
        with pytest.raises(JobError, match="every port"):
            addresses.reserve_port(Train(ports=(port, port)))


def test_a_workers_port_hears_only_the_hosts_of_its_peers():
    with socket.create_server(("127.0.0.1", 0)) as server:
        listening._admit_only(server, {"127.0.0.2", "127.0.0.4"})
        assert [connects(f"127.0.0.{n}", server.getsockname()) for n in (2, 3, 4)] == [True, False, True]


def test_nccl_keeps_to_loopback_on_one_host(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "eth0")
    devices._confine_nccl("127.0.0.1", Train(interface="eth0"))
    assert os.environ["NCCL_SOCKET_IFNAME"] == "=lo"
