"""Refuses in seconds what would otherwise hang or fail much later, and names the setting to change."""

import math
import re
import time
import uuid
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from pyspark.sql import SparkSession

from sparkwide import host, platforms
from sparkwide.config import Train
from sparkwide.errors import JobError
from sparkwide.models.layout import Layout
from sparkwide.progress import log
from sparkwide.spark import session
from sparkwide.spark.arrow import in_tasks
from sparkwide.storage.location import Location

_SECONDS_FOR_EXECUTORS = 15
_MOST_EXECUTORS = "spark.dynamicAllocation.maxExecutors"
_USABLE = 0.9  # Tables may take this share of memory. The rest is for a step's batches, activations and gradients.
_BYTES_A_SEEN_ID = 2 * 4  # Finding unique ids takes an int32 for each table row, in training and in validation.
_TRAINER_BYTES = 1 << 30  # This is for TensorFlow and the reader's buffers.


class Machine(NamedTuple):
    memory: int
    gpu_memory: list[int]

    @classmethod
    def this(cls) -> "Machine":
        return cls(host.memory_bytes(), host.gpu_memory_bytes())


def check_shared(spark: SparkSession, folders: Mapping[str, Location]) -> None:
    """Refuses a folder that the executors do not share with the driver, and names its key in the job file."""
    if session.is_local(spark):
        return
    tokens = {key: folder / f"_probe-{uuid.uuid4().hex[:8]}" for key, folder in folders.items()}
    try:
        for token in tokens.values():
            token.write_bytes(b"")
        tasks = min(max(session.parallelism(spark), 2), 64)
        unseen = in_tasks(spark, tasks, lambda: [key for key, token in tokens.items() if not token.exists()])
    finally:
        for token in tokens.values():
            token.delete()
    for key in chain(*unseen):
        raise JobError(
            f"{key}: the executors cannot see {folders[key]}. "
            f"Use shared storage, such as {platforms.recognise(spark.version).storage}."
        )


def check_slots(spark: SparkSession, settings: Train) -> None:
    """Waits until Spark can run all the workers at once, and refuses settings under which it cannot."""
    workers = settings.workers
    if session.is_local(spark) and workers == 1:
        return
    if session.is_elastic(spark) and session.is_on(spark, "spark.speculation") and workers > 1:
        raise JobError(
            "Under dynamic allocation, speculation would start a worker twice. "
            f"Turn it off, with {platforms.recognise(spark.version).how_to_set('spark.speculation', 'false')}."
        )
    gpus_a_task = _gpus_a_task(spark)
    if settings.gpus and not session.is_local(spark) and gpus_a_task < settings.gpus:
        raise JobError(
            f"train.gpus is {settings.gpus}, but spark.task.resource.gpu.amount is {gpus_a_task:g}. Raise that."
        )
    if 0 < gpus_a_task < 1:
        raise JobError("Workers cannot share a GPU. Set spark.task.resource.gpu.amount to 1 or more.")
    promised = _promised_slots(spark)
    if session.is_elastic(spark):  # Executors come only once the tasks are waiting.
        if promised is not None and promised < workers:
            most = platforms.recognise(spark.version).how_to_set(_MOST_EXECUTORS, workers)
            raise JobError(
                f"train.workers is {workers}, but Spark may run only {promised} task(s) at once. "
                f"Lower train.workers, or allow more executors with {most}."
            )
        return
    patience = _SECONDS_FOR_EXECUTORS if promised is None else settings.timeout * (promised >= workers)
    deadline = time.monotonic() + patience
    while (slots := _slots(spark)) < workers:
        if time.monotonic() >= deadline:
            slots = promised if promised is not None and promised < workers else slots
            raise JobError(
                f"train.workers is {workers}, but Spark can run only {slots} task(s) at once. Lower train.workers, or "
                "raise the master's cores or spark.executor.instances (mind spark.task.cpus and the GPUs a task takes)."
            )
        time.sleep(0.25)


def _slots(spark: SparkSession) -> int:
    if session.is_remote(spark):
        return session.parallelism(spark) // _cpus_a_task(spark)
    context = spark.sparkContext._jsc.sc()
    return int(context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile()))


def _promised_slots(spark: SparkSession) -> int | None:
    """Returns how many tasks can run at once when all executors are up, or None if Spark's settings do not say."""
    if session.is_local(spark):
        return _slots(spark)
    conf = spark.conf
    executors = conf.get(_MOST_EXECUTORS if session.is_elastic(spark) else "spark.executor.instances", None)
    cores = conf.get("spark.executor.cores", None)
    if local := re.fullmatch(r"local-cluster\[\s*(\d+)\s*,\s*(\d+).*", session.master(spark)):
        executors, cores = local.groups()
    if not (executors and cores):
        return None
    each = int(cores) // _cpus_a_task(spark)
    if gpus := _gpus_a_task(spark):
        each = min(each, int(int(conf.get("spark.executor.resource.gpu.amount", None) or 0) / gpus))
    return int(executors) * each


def check_room(spark: SparkSession | None, settings: Train, layout: Layout, workers_here: int) -> int:
    """Refuses a model that does not fit in the workers' memory, and returns how many such trainings fit on a machine.

    `workers_here` is the number of workers that run on the driver's machine when there is no cluster.
    """
    cluster = spark if spark and not session.is_local(spark) else None
    if cluster:
        machine = Machine(*in_tasks(cluster, 1, Machine.this)[0])
        assigned, workers_here = int(_gpus_a_task(cluster)), 1
    else:
        machine = Machine.this()
        assigned = len(machine.gpu_memory) // workers_here
        if settings.gpus and assigned < settings.gpus:
            raise JobError(
                f"train.gpus is {settings.gpus} for each of {workers_here} worker(s), but this machine has "
                f"{len(machine.gpu_memory)} GPU(s). Lower it, or check the driver with nvidia-smi."
            )
    gpus = assigned if settings.gpus is None else settings.gpus
    devices = gpus or settings.cpu_devices
    each = layout.training_bytes(settings) / (settings.workers * devices if settings.shard_tables else 1)
    # Each thread that finds unique ids has an array on the host, and those arrays are never sharded.
    seen_ids = _BYTES_A_SEEN_ID * sum(space.rows for space in layout.spaces) * devices * settings.readers
    on_gpus = bool(gpus and machine.gpu_memory)
    if on_gpus:
        _check_fit(each, min(machine.gpu_memory) * (settings.gpu_memory_fraction or 1), "a GPU")
    on_host = (seen_ids + (0 if on_gpus else each * devices)) * workers_here
    _check_fit(on_host, machine.memory, "a worker's machine")
    if cluster:
        _check_overhead(cluster, on_host + _TRAINER_BYTES)
    if machine.gpu_memory and settings.gpus != 0 and not (cluster and assigned):
        return 1  # Unless Spark assigns the GPUs, each training takes all of them.
    return max(int(machine.memory * _USABLE / (on_host + _TRAINER_BYTES * workers_here)), 1)


def trainings_at_once(spark: SparkSession, settings: Train, layout: Layout) -> int:
    """Returns how many trainings can run side by side, by the task slots, the memory and the GPUs."""
    slots = max(_slots(spark), _promised_slots(spark) or 0)
    fitting = check_room(spark, settings, layout, settings.workers)
    if not session.is_local(spark):
        # Spark may fill one executor's slots first, so the cluster's size counts only if a machine can take that.
        each = int(spark.conf.get("spark.executor.cores", None) or slots) // _cpus_a_task(spark)
        fitting = slots if fitting >= each else fitting // settings.workers
    return max(min(slots // settings.workers, fitting), 1)


def _check_fit(needed: float, room: float, where: str) -> None:
    if needed > room * _USABLE:
        raise JobError(
            f"The tables and their optimizer state need {host.readable_bytes(needed)} of memory on {where}, which has "
            f"{host.readable_bytes(room)}, and a step needs room beside them. Lower buckets or model.embedding_dim, "
            "or set train.shard_tables."
        )


def _check_overhead(spark: SparkSession, needed: float) -> None:
    """Warns if a worker needs more memory than its container has outside the JVM's heap.

    YARN and Kubernetes kill a container whose Python processes outgrow that allowance.
    """
    if session.is_remote(spark) or not session.master(spark).startswith(("yarn", "k8s")):
        return

    def size(key: str, default: str) -> int:
        number, unit = re.findall(r"(\d+)([kmgt]?)", (spark.conf.get(key, None) or default).lower())[0]
        return int(number) << 10 * ("kmgt".index(unit or "m") + 1)

    usual = 0.1 if session.master(spark) == "yarn" else 0.4
    factor = float(spark.conf.get("spark.executor.memoryOverheadFactor", None) or usual)
    by_default = max(int(size("spark.executor.memory", "1g") * factor) >> 20, 384)
    room = size("spark.executor.memoryOverhead", str(by_default)) + size("spark.executor.pyspark.memory", "0")
    if needed > room:
        log.warning(
            "A worker needs about %s outside the JVM, and its container has %s for that, so it may be killed. "
            "Set spark.executor.memoryOverhead=%dg.",
            *(host.readable_bytes(needed), host.readable_bytes(room), math.ceil(needed / (1 << 30))),
        )


def _cpus_a_task(spark: SparkSession) -> int:
    return int(spark.conf.get("spark.task.cpus", None) or 1)


def _gpus_a_task(spark: SparkSession) -> float:
    return float(spark.conf.get("spark.task.resource.gpu.amount", None) or 0)
