"""Refuses in seconds what would otherwise hang or fail much later, and names the setting to change."""

import re
import time
import uuid
from typing import NamedTuple

from pyspark.sql import SparkSession

from sparkwide import host
from sparkwide.config import Train
from sparkwide.errors import JobError
from sparkwide.models.layout import Layout
from sparkwide.spark import session
from sparkwide.storage.location import Location

_SECONDS_FOR_EXECUTORS = 15


class Machine(NamedTuple):
    memory: int
    gpu_memory: list[int]

    @classmethod
    def this(cls) -> "Machine":
        return cls(host.memory_bytes(), host.gpu_memory_bytes())


def check_workdir(spark: SparkSession, workdir: Location) -> None:
    if session.is_local(spark):
        return
    token = workdir / f"_probe-{uuid.uuid4().hex[:8]}"
    token.write_bytes(b"")
    try:
        context = spark.sparkContext
        tasks = min(max(context.defaultParallelism, 2), 64)
        seen = context.parallelize([str(token)] * tasks, tasks).map(_exists).collect()
    finally:
        token.delete()
    if not all(seen):
        raise JobError(
            f"workdir: the executors cannot see {workdir}. Use a shared file system or a URI such as s3a://."
        )


def _exists(uri: str) -> bool:
    return Location(uri).exists()


def check_slots(spark: SparkSession, settings: Train) -> None:
    conf, workers = spark.sparkContext.getConf(), settings.workers
    if session.is_local(spark) and workers == 1:
        return
    if str(conf.get("spark.dynamicAllocation.enabled", "false")).lower() == "true":
        raise JobError(
            "Barrier tasks do not work with dynamic allocation. For train, set spark.dynamicAllocation.enabled=false."
        )
    gpus_a_task = float(conf.get("spark.task.resource.gpu.amount") or 0)
    if settings.gpus and not session.is_local(spark) and gpus_a_task < settings.gpus:
        raise JobError(
            f"train.gpus is {settings.gpus}, but spark.task.resource.gpu.amount is {gpus_a_task:g}. Raise that."
        )
    if 0 < gpus_a_task < 1:
        raise JobError("Workers cannot share a GPU. Set spark.task.resource.gpu.amount to 1 or more.")
    promised = _promised_slots(spark)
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
    context = spark.sparkContext._jsc.sc()
    return int(context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile()))


def _promised_slots(spark: SparkSession) -> int | None:
    """What the settings will give once all executors are up, where they say."""
    if session.is_local(spark):
        return _slots(spark)
    conf = spark.sparkContext.getConf()
    executors, cores = conf.get("spark.executor.instances"), conf.get("spark.executor.cores")
    if local := re.fullmatch(r"local-cluster\[\s*(\d+)\s*,\s*(\d+).*", str(spark.sparkContext.master)):
        executors, cores = local.groups()
    if not (executors and cores):
        return None
    each = int(cores) // int(conf.get("spark.task.cpus") or 1)
    if gpus := float(conf.get("spark.task.resource.gpu.amount") or 0):
        each = min(each, int(int(conf.get("spark.executor.resource.gpu.amount") or 0) / gpus))
    return int(executors) * each


def check_room(spark: SparkSession | None, settings: Train, layout: Layout, workers_here: int) -> None:
    """`workers_here` is how many workers run on the driver's machine, where there is no cluster."""
    if spark and not session.is_local(spark):
        context = spark.sparkContext
        machine = context.parallelize([0], 1).map(lambda _: Machine.this()).first()
        assigned, workers_here = int(float(context.getConf().get("spark.task.resource.gpu.amount") or 0)), 1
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
    each = layout.training_bytes / (settings.workers * devices if settings.shard_tables else 1)
    if gpus and machine.gpu_memory:
        needed, room, where = each, min(machine.gpu_memory) * (settings.gpu_memory_fraction or 1), "a GPU"
    else:
        needed, room, where = each * devices * workers_here, machine.memory, "a worker's machine"
    if needed > room:
        raise JobError(
            f"The tables and their optimizer state need {host.readable_bytes(needed)} of memory on {where}, which has "
            f"{host.readable_bytes(room)}. Lower buckets or model.embedding_dim, or set train.shard_tables."
        )
