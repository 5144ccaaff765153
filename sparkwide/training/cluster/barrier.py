"""Runs one attempt at training as a stage of Spark barrier tasks."""

import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from threading import Event

from py4j.protocol import Py4JError
from pyspark import BarrierTaskContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkwide.errors import JobError
from sparkwide.progress import Failure, Listener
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
    task = partial(_task, assignment.model_dump_json(), mailbox)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(in_tasks, spark, workers, task, barrier=True)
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


def _task(order_of_work: str, mailbox: Mailbox) -> Failure | None:
    """Runs one worker in a barrier task. A failure is returned, not raised, so that the driver gets every worker's."""
    context, assignment = BarrierTaskContext.get(), Assignment.model_validate_json(order_of_work)
    settings, index, parent = assignment.job.train, context.partitionId(), os.getppid()
    gpus = list(context.resources()["gpu"].addresses) if "gpu" in context.resources() else []
    try:
        host = addresses.host_of(settings, context.getTaskInfos()[index].address.rpartition(":")[0])
        with addresses.reserve_port(settings) as holder:
            own = {"address": f"{host}:{holder.getsockname()[1]}", "gpus": gpus}
            peers = list(map(json.loads, context.allGather(json.dumps(own))))
    except JobError as error:
        context.allGather("null")
        return Failure.of(error)
    if None in peers:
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
