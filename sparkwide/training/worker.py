"""Does one worker's work, which is to train a replica on each of its devices and then export the model."""

import resource
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Event, Lock, Thread

import numpy as np
import tensorflow as tf

from sparkwide.dataset.days.record import learned_dates
from sparkwide.progress import Listener, Silent
from sparkwide.training.export import export, shapes
from sparkwide.training.fused import can_fuse
from sparkwide.training.group import Group
from sparkwide.training.loop import Loop
from sparkwide.training.plan import Assignment, Training, TrainingReport
from sparkwide.training.replica import Replica
from sparkwide.training.table_export import export_tables, refuse_if_damaged

_BUILDING = Lock()  # Replicas are built one at a time, because Keras seeds a user's network from global state.


def work(assignment: Assignment, groups: Sequence[Group], listener: Listener, stop: Event) -> None:
    """Returns when every replica is done, or raises the first error of any."""
    training, outcomes = assignment.open(), SimpleQueue[BaseException | None]()

    def run(group: Group) -> None:
        try:
            _run_replica(training, assignment, group, listener, stop)
            outcomes.put(None)
        except BaseException as error:
            outcomes.put(error)

    # After a failure the other replicas wait in a collective for ever. Python would join a pool's threads as it exits.
    for group in groups:
        Thread(target=run, args=[group], name="replica", daemon=True).start()
    for _ in groups:
        if (error := outcomes.get()) is not None:
            raise error


def _run_replica(training: Training, assignment: Assignment, group: Group, listener: Listener, stop: Event) -> None:
    leads = group.rank == 0
    with _BUILDING:
        replica = Replica(training, group, is_fused=can_fuse(training, group))
    if leads and assignment.fresh:
        training.checkpoints.keep_only(())
    elif leads:
        training.checkpoints.recover(training.total_steps, listener)
    with listener.waiting():
        group.wait_for_all()
    with tf.device(group.device):
        loop = Loop(replica, listener if leads else Silent(listener.heartbeat), stop, assignment.pruning_losses or ())
    startup_seconds = time.time() - assignment.started
    loop.run()

    workers = len(assignment.addresses) or 1
    here = np.arange(workers) == assignment.index
    table_bytes = group.host_sum("table bytes", here * sum(table.bytes for table in replica.tables))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peaks = group.host_max("peak bytes", here * peak)
    state, board, exports = loop.state, loop.display.board, assignment.pruning_losses is None
    checkpoint = training.checkpoints.finished()[state.kept_step(training.job.train)]
    if exports:
        refuse_if_damaged(replica, checkpoint, listener)
    if exports and not leads:
        export_tables(replica, checkpoint, listener)
    if leads:
        report = TrainingReport(
            model_id=export(replica, checkpoint, listener, board.graph if board else None) if exports else "",
            workers=workers,
            replicas=group.size,
            device=tf.DeviceSpec.from_string(group.device).device_type,
            gpus=assignment.all_gpus,
            rows_per_second=loop.stopwatch.rows_per_second,
            startup_seconds=startup_seconds,
            compile_seconds=loop.stopwatch.compile_seconds,
            resumed_from_step=loop.resumed_from_step,
            init_from=training.encoded.manifest.parent,
            days=learned_dates(training.encoded.manifest.days),
            steps=state.step,
            kept_step=checkpoint.state.step,
            stopped_early=state.step < training.total_steps,
            batch_size=training.batch_size,
            table_bytes=table_bytes.tolist(),
            peak_memory_bytes=peaks.tolist(),
            exchanged_bytes_per_step=loop.exchanged_bytes,
            epochs=state.epochs,
            validations=state.validations,
            losses=state.losses,
            parameters=shapes(replica.model),
        )
        training.workdir.train_json.write_json(report.model_dump(mode="json"))
        if board:
            board.flush()
    # TensorFlow treats a peer that leaves as a failure, so all stay until the export is done.
    with listener.waiting(), suppress(tf.errors.OpError):
        group.wait_for_all()
