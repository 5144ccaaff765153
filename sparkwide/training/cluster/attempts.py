"""Runs one attempt at training as a stage of Spark tasks, with a worker in each.

They are barrier tasks, which Spark starts and fails together. Under dynamic allocation Spark has no such tasks, so
plain ones do the same by themselves: they wait for each other in the mailbox, and none of them runs a second time.
"""

import json
import os
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from threading import Event

from py4j.protocol import Py4JError
from pyspark import BarrierTaskContext, TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkwide.errors import JobError, TrainingError
from sparkwide.progress import Failure, Listener
from sparkwide.spark import session
from sparkwide.spark.arrow import in_tasks
from sparkwide.storage.workdir import Workdir
from sparkwide.training.cluster import addresses
from sparkwide.training.cluster.mailbox import Mailbox, Receiver, Sender
from sparkwide.training.cluster.supervisor import Order, supervise
from sparkwide.training.plan import Assignment


def attempt(spark: SparkSession, assignment: Assignment, listener: Listener, stop: Event) -> list[Failure]:
    workers = assignment.job.train.workers
    mailbox = Mailbox(Workdir.of(assignment.job.workdir).logs / f"_attempt-{uuid.uuid4().hex[:8]}")
    receiver = Receiver(mailbox, listener)
    driver_host = spark.conf.get("spark.driver.host") if session.is_elastic(spark) else None
    task = partial(_task, assignment.model_dump_json(), mailbox, driver_host)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(in_tasks, spark, workers, task, barrier=driver_host is None)
        try:
            while not wait([running], timeout=0.25).done:
                if stop.is_set() and not mailbox.order():
                    mailbox.give("stop")
                receiver.receive()
            receiver.receive()
            outcomes = running.result()
        except BaseException as error:  # The order is left in the mailbox, for any worker that Spark lost track of.
            mailbox.give("stop" if stop.is_set() else "abort")
            if not isinstance(error, Py4JError | PySparkException):
                raise
            return [Failure("lost", f"Spark lost a task: {_reason(error)}")]
    mailbox.folder.delete()
    return [Failure(*outcome) for outcome in outcomes if outcome]


def _task(order_of_work: str, mailbox: Mailbox, driver_host: str | None) -> Failure | None:
    """Runs one worker. A failure is returned, not raised, so that the driver gets every worker's."""
    context, assignment = TaskContext.get(), Assignment.model_validate_json(order_of_work)
    assert context
    settings, index, parent = assignment.job.train, context.partitionId(), os.getppid()
    gpus = list(context.resources()["gpu"].addresses) if "gpu" in context.resources() else []
    all_gather: Callable[[str], list[str]]
    if driver_host is None:
        barrier = BarrierTaskContext.get()
        host, all_gather = barrier.getTaskInfos()[index].address.rpartition(":")[0], barrier.allGather
    elif context.attemptNumber():  # The first may still be running. Raising fails the stage, and the driver restarts.
        mailbox.give("abort")
        raise TrainingError(f"The executor of worker {index} is gone.")
    else:
        host = addresses.host_facing(driver_host)
        all_gather = partial(mailbox.all_gather, index, settings.workers, settings.timeout)
    try:
        host = addresses.host_of(settings, host)
        with addresses.reserve_port(settings) as holder:
            own = {"address": f"{host}:{holder.getsockname()[1]}", "gpus": gpus}
            peers = list(map(json.loads, all_gather(json.dumps(own))))
    except JobError as error:
        all_gather("null")
        return Failure.of(error)
    if not peers or None in peers:
        return None
    assignment = assignment.model_copy(
        update={
            "index": index,
            "addresses": tuple(peer["address"] for peer in peers),
            "all_gpus": tuple(peer["gpus"] for peer in peers),
            "threads": assignment.threads or int(os.environ.get("OMP_NUM_THREADS", context.cpus())),
        }
    )
    sender = Sender(mailbox, index)
    if gpus:
        sender.say(f"Worker {index} on {host} is assigned GPU {', '.join(gpus)}.")

    def orders() -> Order:
        sender.send()
        # A new parent process means that the executor and its daemon are gone.
        return mailbox.order() if os.getppid() == parent else "stop"

    workdir = Workdir.of(assignment.job.workdir)
    log = workdir.worker_log(index)
    failure = supervise(assignment, sender, orders, log)
    if failure and failure.kind != "Interrupted":
        mailbox.give("abort")
    sender.send(interval=0)
    workdir.keep_log(log)
    return failure


def _reason(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line and not line.startswith(("\t", " "))]
    return " ".join(lines[isinstance(error, Py4JError) :] or lines)[:600]
