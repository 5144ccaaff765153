"""Sets TensorFlow up in a fresh process, with this worker's devices and its connections to the other workers."""

import json
import os

import tensorflow as tf

from sparkwide.config import Train
from sparkwide.errors import JobError
from sparkwide.host import gpu_memory_bytes
from sparkwide.training import listening
from sparkwide.training.cluster import addresses
from sparkwide.training.group import Group
from sparkwide.training.plan import Assignment

_MOST_SHARDS_A_WORKER = 10  # TensorFlow's all-to-all confuses the ranks (1, 11) and (11, 1) within a process.
# A strategy is kept here because it stops watching its peers once it is garbage-collected.
_STRATEGIES: list[tf.distribute.Strategy] = []


def join(settings: Train, assignment: Assignment) -> list[Group]:
    """Returns a `Group` for each local device. It must be called before any other TensorFlow operation."""
    tf.config.threading.set_intra_op_parallelism_threads(assignment.threads)
    kind, count = ("GPU", gpus) if (gpus := _claim_gpus(settings, assignment)) else ("CPU", settings.cpu_devices)
    # A replica that waits in a collective holds a thread, and the others must still get theirs.
    tf.config.threading.set_inter_op_parallelism_threads(max(2, 2 * count))
    if kind == "CPU":
        if settings.collectives == "nccl":
            raise JobError('train.collectives = "nccl" needs GPUs, and this worker has none.')
        logical = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    if settings.shard_tables and count > _MOST_SHARDS_A_WORKER:
        raise JobError(f"train.shard_tables allows {_MOST_SHARDS_A_WORKER} devices a worker. Use more workers.")
    transport = {"auto": "nccl" if kind == "GPU" else "ring"}.get(settings.collectives, settings.collectives)

    task, workers = "", len(assignment.addresses) or 1
    if workers == 1:
        _confine_nccl(addresses.LOOPBACK, settings)
    else:
        _meet_peers(settings, assignment, transport)
        task = f"/job:worker/replica:0/task:{assignment.index}"
        hosts = Group(workers, assignment.index, f"{task}/device:CPU:0", key=2000)
        most, fewest_negated = hosts.host_max("devices", [gpus, -gpus])
        if most != -fewest_negated:
            raise JobError("The workers have different numbers of GPUs. Set train.gpus to what they all have.")
    first = assignment.index * count
    return [Group(workers * count, first + i, f"{task}/device:{kind}:{i}", transport) for i in range(count)]


def _meet_peers(settings: Train, assignment: Assignment, transport: str) -> None:
    peers = addresses.endpoints(assignment.addresses, assignment.index, settings.timeout)
    own = peers[assignment.index]
    _confine_nccl(own.ip, settings)
    os.environ["no_grpc_proxy"] = ",".join(peer.ip for peer in peers)  # noqa: SIM112 (gRPC spells it so)
    os.environ["TF_CONFIG"] = json.dumps(
        {"cluster": {"worker": list(map(str, peers))}, "task": {"type": "worker", "index": assignment.index}}
    )
    implementation = tf.distribute.experimental.CommunicationImplementation[transport.upper()]
    options = tf.distribute.experimental.CommunicationOptions(implementation=implementation)
    with listening.confined(own, peers):
        _STRATEGIES.append(tf.distribute.MultiWorkerMirroredStrategy(communication_options=options))


def _confine_nccl(ip: str, settings: Train) -> None:
    """Restricts NCCL to one network interface.

    NCCL opens its own ports, even between the GPUs of one process, and prefers any interface to loopback.
    """
    chosen = None if ip == addresses.LOOPBACK else settings.interface or os.environ.get("NCCL_SOCKET_IFNAME")
    os.environ["NCCL_SOCKET_IFNAME"] = chosen or f"={addresses.interface_of(ip)}"


def _claim_gpus(settings: Train, assignment: Assignment) -> int:
    found = assignment.own_share(tf.config.list_physical_devices("GPU"))
    wanted = settings.gpus if settings.gpus is not None else len(assignment.gpus or found)
    if len(found) < wanted:
        asker = "train.gpus asks for" if settings.gpus else "Spark assigned"
        raise JobError(
            f"{asker} {wanted} GPU(s), but TensorFlow finds {len(found)} on worker {assignment.index}. "
            "Install sparkwide with the extra `gpu` and check the driver, or set train.gpus = 0."
        )
    tf.config.set_visible_devices(found[:wanted], "GPU")
    for gpu, megabytes in zip(found[:wanted], _reserved_megabytes(settings, wanted), strict=False):
        if megabytes:
            tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(megabytes)])
        else:
            tf.config.experimental.set_memory_growth(gpu, True)
    return wanted


def _reserved_megabytes(settings: Train, count: int) -> list[int | None]:
    if not (count and settings.gpu_memory_fraction):
        return [None] * count
    if not (sizes := gpu_memory_bytes()):
        raise JobError(
            "train.gpu_memory_fraction needs nvidia-smi to learn the GPUs' size. Install it, or remove the key."
        )
    return [int(min(sizes) * settings.gpu_memory_fraction) >> 20] * count
