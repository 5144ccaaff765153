"""The training loop of one replica. Every replica runs it, and they all decide alike."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from threading import Event

import numpy as np

from sparkwide.dataset.stream.batches import Chunk, Stream
from sparkwide.dataset.stream.order import Share
from sparkwide.dataset.stream.prefetch import prefetch
from sparkwide.errors import Interrupted
from sparkwide.progress import Listener
from sparkwide.training import ranking, saving
from sparkwide.training.checkpoints import TrainState, Validation
from sparkwide.training.display import Board, Display
from sparkwide.training.journal import Journal
from sparkwide.training.replica import Replica
from sparkwide.training.step import Outcome, Prepared, Step


@dataclass
class Stopwatch:
    """Time spent reading and stepping, with compiling set apart."""

    rows: float = 0
    seconds: float = 0
    compile_seconds: float = 0
    since: float = field(default_factory=time.perf_counter)

    def lap(self, rows: float, compiled: bool) -> None:
        elapsed = time.perf_counter() - self.since
        if compiled:
            self.compile_seconds += elapsed
        else:
            self.rows, self.seconds = self.rows + rows, self.seconds + elapsed
        self.restart()

    def restart(self) -> None:
        self.since = time.perf_counter()

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds if self.seconds else 0.0


class Loop:
    def __init__(self, replica: Replica, listener: Listener, stop: Event, fresh: bool = False) -> None:
        self._replica, self._listener, self._stop = replica, listener, stop
        self._training = training = replica.training
        self._settings, self._group = training.job.train, replica.group
        model = training.job.model
        whole_groups = min(model.norm_group, training.batch_size) if model.normalizes else 1
        valid_batch = max(1, min(self._settings.valid_batch_size, training.encoded.rows("valid")))
        self._train_stream = self._stream("train", training.batch_size, whole_groups)
        self._valid_stream = self._stream("valid", valid_batch, 1)
        self._train_step = Step(replica, self._train_stream.share, learns=True)
        self._valid_step = Step(replica, self._valid_stream.share, learns=False)
        self._binary = training.encoded.encoder.target.RANKS
        self.journal = Journal(self._settings, self._starting_position(fresh))
        self.resumed_from_step = self._saved_step = self.journal.position.step
        board = Board(training.workdir.tensorboard) if self._settings.tensorboard and self._group.rank == 0 else None
        self.display = Display(training, listener, board)
        self.stopwatch = Stopwatch()

    def run(self) -> None:
        if self.journal.position.finished:
            return
        with closing(prefetch(self._train_step.prepare(self._chunks()))) as chunks:
            for prepared in chunks:
                self._train_on(prepared)
                if self.journal.position.finished:
                    return
                if self._group.host_max("stop", [self._stop.is_set()]).any():
                    self._save()
                    raise Interrupted(f"Stopped after saving step {self._saved_step}. Run again to resume.")

    @property
    def exchanged_bytes(self) -> int:
        return self._train_step.exchanged_bytes

    def _stream(self, split: str, batch_size: int, multiple: int) -> Stream:
        share = Share.of(batch_size, self._group.rank, self._group.size, multiple)
        return Stream(self._training.encoded, split, share, self._settings.streams, self._settings.readers)

    def _starting_position(self, fresh: bool) -> TrainState:
        checkpoints = self._training.checkpoints
        if self._group.rank == 0 and checkpoints.keep_only(set() if fresh else set(checkpoints.whole())) and not fresh:
            self._listener.say("The data or the settings have changed, so the earlier checkpoints are discarded.")
        self._group.wait_for_all()
        if checkpoint := checkpoints.latest():
            saving.restore(self._replica, checkpoint, self._listener.heartbeat)
            self._listener.say(f"Resuming from step {checkpoint.manifest.position.step:,}.")
            return checkpoint.manifest.position
        if parent := self._training.parent:
            saving.warm_start(self._replica, parent, self._listener.heartbeat)
            self._listener.say(f"Continuing from model {parent.model_id}.")
        return TrainState()

    def _chunks(self) -> Generator[Chunk, None, None]:
        step, total, per_epoch = (
            self.journal.position.step,
            self._training.total_steps,
            self._training.steps_per_epoch,
        )
        for epoch in range(step // per_epoch, -(-total // per_epoch)):
            steps = range(max(step - epoch * per_epoch, 0), min(total - epoch * per_epoch, per_epoch))
            yield from self._train_stream.chunks(steps, (self._training.job.seed, epoch))

    def _train_on(self, prepared: Prepared) -> None:
        journal = self.journal
        compiles = self._train_step.make_room(prepared) or not self.stopwatch.compile_seconds
        for steps in self._stretches(len(prepared.chunk.steps), first_alone=compiles):
            position = journal.position
            outcome = self._train_step.run(prepared, steps, position.step, position.rate_scale)
            if not (finite := np.isfinite(outcome.totals[:, 0])).all():
                raise saving.diverged(position.step + int(finite.argmin()) + 1, "The loss")
            journal.add_steps(outcome.totals)
            if self._binary and self._group.rank == 0:
                self.display.add(_histogram(prepared, steps, outcome))
            self.stopwatch.lap(float(outcome.totals[:, 2].sum()), compiles and steps.start == 0)
            self.display.progress(journal.position.step, journal.add_point(), self.stopwatch.rows_per_second)
            self._listener.heartbeat()
            self._do_what_is_due()
            if journal.position.finished:
                return

    def _stretches(self, count: int, first_alone: bool) -> Iterator[range]:
        """Cuts a chunk's steps wherever something is due. A step that compiles is timed on its own."""
        settings, origin = self._settings, self.journal.position.step
        intervals = [n for n in (settings.display_steps, settings.validate_steps, settings.checkpoint_steps) if n]
        start = 0
        for stop in range(1, count + 1):
            if stop == count or (stop == 1 and first_alone) or any((origin + stop) % n == 0 for n in intervals):
                yield range(start, stop)
                start = stop

    def _do_what_is_due(self) -> None:
        journal, training, step = self.journal, self._training, self.journal.position.step

        def due(interval: int | None) -> bool:
            return interval is not None and step % interval == 0

        epoch_ends = due(training.steps_per_epoch) or step == training.total_steps
        validates = epoch_ends or due(self._settings.validate_steps)
        if not (validates or due(self._settings.checkpoint_steps)):
            return
        if result := self._validate() if validates and training.encoded.rows("valid") else None:
            journal.add_validation(result)
            self.display.validated(result, announce=not epoch_ends)
        if step == training.total_steps:
            journal.finish()
        if epoch_ends or journal.position.finished:
            epoch = journal.end_epoch(result)
            self.display.epoch_ended(len(journal.position.epochs), epoch, step, self.stopwatch.rows_per_second)
        self._save()
        self.stopwatch.restart()

    def _validate(self) -> Validation:
        stream, step = self._valid_stream, self.journal.position.step
        batches = range(stream.steps_per_epoch)[: self._settings.valid_batches]
        totals, counts = np.zeros(3), ranking.empty()
        with closing(prefetch(self._valid_step.prepare(stream.chunks(batches)))) as chunks:
            for prepared in chunks:
                self._valid_step.make_room(prepared)
                steps = range(len(prepared.chunk.steps))
                outcome = self._valid_step.run(prepared, steps)
                totals += outcome.totals.sum(axis=0, dtype=np.float64)
                if self._binary:
                    counts += _histogram(prepared, steps, outcome)
                self._listener.heartbeat()
        loss, weight, _ = self._group.host_sum("valid totals", totals)
        if not np.isfinite(loss):
            raise saving.diverged(step, "The validation loss")
        return Validation(
            step=step, loss=loss / (weight or 1), auc=ranking.auc(self._group.host_sum("valid auc", counts))
        )

    def _save(self) -> None:
        if self._saved_step != self.journal.position.step:
            saving.save(self._replica, self.journal.position, self._listener.heartbeat)
            self._saved_step = self.journal.position.step


def _histogram(prepared: Prepared, steps: range, outcome: Outcome) -> np.ndarray:
    batches, taken = prepared.chunk.batches, slice(steps.start, steps.stop)
    return ranking.histogram(outcome.predictions, batches.label[taken], batches.weight[taken])
