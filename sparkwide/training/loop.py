"""Runs the training loop of one replica. Every replica runs it, and they all make the same decisions."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from sparkwide.dataset.stream.batches import Stream
from sparkwide.dataset.stream.chunks import Chunk
from sparkwide.dataset.stream.order import BatchShard
from sparkwide.dataset.stream.sampled import SampledStream
from sparkwide.errors import Interrupted, TrainingError
from sparkwide.progress import Listener
from sparkwide.training import saving, streaming_auc
from sparkwide.training.display import Board, Display
from sparkwide.training.feeding import Prepared, Span
from sparkwide.training.fused import FusedStep
from sparkwide.training.pretrained import load_pretrained
from sparkwide.training.replica import Replica
from sparkwide.training.state import TrainState, Validation
from sparkwide.training.step import Outcome, Step
from sparkwide.training.warm_start import warm_start

# If a larger share of the validation rows has no finite loss, the model is at fault and not the rows.
_MOST_ODD_SHARE = 0.05
SHORT_STEPS, _SHORT_ROWS = 1000, 300_000


@dataclass
class Stopwatch:
    """Measures the time spent on reading and on steps, and counts the time spent on compiling separately."""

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
    def __init__(self, replica: Replica, listener: Listener, stop: Event, pruning_losses: Sequence[float] = ()) -> None:
        self._pruning_losses = pruning_losses
        self._replica, self._listener, self._stop = replica, listener, stop
        self._training = training = replica.training
        self._settings, self._group = training.job.train, replica.group
        whole_groups = (
            min(training.job.model.norm_group, training.batch_size) if replica.model.network.normalizes else 1
        )
        valid_batch = training.in_whole_lists(
            max(1, min(self._settings.valid_batch_size, training.encoded.rows("valid")))
        )
        self._train_stream = self._stream("train", training.batch_size, whole_groups)
        self._valid_stream = self._stream("valid", valid_batch, 1)
        # Each kind of step takes the chunks and spans that it has prepared.
        kind: Any = FusedStep if replica.is_fused else partial(Step, with_xla=_pays_to_compile(replica))
        self._train_step = kind(replica, self._train_stream, learns=True)
        self._valid_step = kind(replica, self._valid_stream, learns=False)
        self._monitored = training.encoded.encoder.target
        self._saver = saving.Saver(replica, listener.heartbeat)
        self.state = self._starting_state()
        self.resumed_from_step = self._saved_step = self.state.step
        board = Board(training.workdir.tensorboard) if self._settings.tensorboard and self._group.rank == 0 else None
        self.display = Display(training, listener, board)
        self.stopwatch = Stopwatch()

    def run(self) -> None:
        try:
            self._train()
        except TrainingError:  # All replicas raise this at the same step, and the checkpoint before it must be kept.
            self._saver.finish()
            raise
        self._save(waits=True)
        # A longer run would not end an epoch here, so this comes after the checkpoint that such a run resumes from.
        if self.state.epoch_rows:
            self._end_epoch()

    def _train(self) -> None:
        settings, training = self._settings, self._training
        gaps = training.steps_per_epoch / settings.validations, settings.validate_steps, settings.checkpoint_steps
        if min(filter(None, gaps)) < training.total_steps:  # Training never goes on after the last checkpoint.
            self._saver.reserve()
        with closing(self._train_step.prepare(self._chunks())) as chunks:
            while not self._finished:
                self._train_on(next(chunks))
                stops, is_writing = self._group.host_max("stop", [self._stop.is_set(), self._saver.is_writing])
                if not is_writing:
                    self._saver.finish()
                if stops and not self._finished:
                    self._save(waits=True)
                    raise Interrupted(f"Stopped after saving step {self._saved_step}. Run again to resume.")

    @property
    def _finished(self) -> bool:
        state = self.state
        return (
            state.step >= self._training.total_steps
            or state.stops_early(self._settings)
            or state.trails(self._pruning_losses)
        )

    @property
    def exchanged_bytes(self) -> int:
        return int(self._train_step.exchanged_bytes)

    def _stream(self, split: str, batch_size: int, multiple: int) -> Stream:
        shard = BatchShard.of(
            batch_size, self._group.rank, self._group.size, multiple, self._training.encoded.encoder.list_size
        )
        encoded, settings = self._training.encoded, (self._settings.streams, self._settings.readers)
        if encoded.encoder.target.RECOMMENDS:
            return SampledStream(encoded, split, shard, *settings, self._training.job.model.sampled_items)
        return Stream(encoded, split, shard, *settings)

    def _starting_state(self) -> TrainState:
        if checkpoint := self._training.checkpoints.latest():
            saving.restore(self._replica, checkpoint, self._listener.heartbeat)
            self._listener.say(f"Resuming from step {checkpoint.state.step:,}.")
            return checkpoint.state
        load_pretrained(self._replica, self._listener)
        if parent := self._training.parent:
            warm_start(self._replica, parent, self._listener.heartbeat)
            self._listener.say(f"Continuing from model {parent.model_id}.")
        return TrainState()

    def _chunks(self) -> Generator[Chunk, None, None]:
        step, total, per_epoch = self.state.step, self._training.total_steps, self._training.steps_per_epoch
        for epoch in range(step // per_epoch, -(-total // per_epoch)):
            steps = range(max(step - epoch * per_epoch, 0), min(total - epoch * per_epoch, per_epoch))
            yield from self._train_stream.chunks(steps, (self._training.job.seed, epoch))

    def _train_on(self, prepared: Prepared) -> None:
        for span in self._train_step.spans(prepared):
            for steps in self._stretches(span):
                outcome = self._train_step.run(span, steps, self.state.step, self.state.rate_scale)
                if not (finite := np.isfinite(outcome.totals[:, 0])).all():
                    raise saving.diverged(self.state.step + int(finite.argmin()) + 1, "The loss")
                loss, weight, rows = outcome.totals.sum(axis=0, dtype=np.float64).tolist()
                self.state = self.state.after_steps(len(steps), loss, weight, rows)
                if self._monitored.RANKS and self._group.rank == 0:
                    self.display.add(_histogram(prepared, self._monitored.stored, steps, outcome))
                self.stopwatch.lap(rows, span.compiles and steps.start == span.steps.start)
                self.display.progress(self.state.step, loss / (weight or 1), self.stopwatch.rows_per_second)
                self._listener.heartbeat()
                self._do_what_is_due()
                if self._finished:
                    return

    def _stretches(self, span: Span) -> Iterator[range]:
        """Yields a span's steps in ranges that end wherever a display, a validation or a checkpoint is due.

        A step that compiles is a range by itself, so that it is timed separately.
        """
        settings, steps = self._settings, span.steps
        intervals = [n for n in (settings.display_steps, settings.checkpoint_steps) if n]
        start, origin = 0, self.state.step
        for stop in range(1, len(steps) + 1):
            is_due = self._validates_at(origin + stop) or any((origin + stop) % n == 0 for n in intervals)
            if stop == len(steps) or (stop == 1 and span.compiles) or is_due:
                yield steps[start:stop]
                start = stop

    def _validates_at(self, step: int) -> bool:
        settings, per_epoch = self._settings, self._training.steps_per_epoch
        ends_a_part = step * settings.validations % per_epoch < settings.validations
        return ends_a_part or (settings.validate_steps is not None and step % settings.validate_steps == 0)

    def _do_what_is_due(self) -> None:
        def due(interval: int | None) -> bool:
            return interval is not None and self.state.step % interval == 0

        if due(self._training.steps_per_epoch):
            self._end_epoch()
        elif self._validates_at(self.state.step):
            self._validate(announce=True)
        elif not due(self._settings.checkpoint_steps):
            return
        self._save(waits=self._finished)
        self.stopwatch.restart()

    def _end_epoch(self) -> None:
        self._validate(announce=False)
        self.state = state = self.state.after_epoch()
        self.display.epoch_ended(len(state.epochs), state.epochs[-1], state.step, self.stopwatch.rows_per_second)

    def _validate(self, announce: bool) -> None:
        if self._training.encoded.rows("valid") and not self.state.validation:
            with self._replica.predicting(self.state.step):
                result = self._validation()
            self.state = self.state.after_validation(result, self._settings)
            self.display.validated(result, announce)

    def _validation(self) -> Validation:
        stream, step = self._valid_stream, self.state.step
        batches = range(stream.steps_per_epoch)[: self._settings.valid_batches]
        totals, counts = np.zeros(3), streaming_auc.empty()
        with closing(self._valid_step.prepare(stream.chunks(batches))) as chunks:
            for prepared in chunks:
                for span in self._valid_step.spans(prepared):
                    outcome = self._valid_step.run(span, span.steps, step)
                    totals += outcome.totals.sum(axis=0, dtype=np.float64)
                    if self._monitored.RANKS:
                        counts += _histogram(prepared, self._monitored.stored, span.steps, outcome)
                self._listener.heartbeat()
        loss, weight, odd_rows = self._group.host_sum("valid totals", totals)
        judged_rows = min(len(batches) * stream.shard.batch_size, self._training.encoded.rows("valid"))
        if not np.isfinite(loss) or odd_rows > _MOST_ODD_SHARE * judged_rows:
            raise saving.diverged(step, "The validation loss")
        return Validation(
            step=step, loss=loss / (weight or 1), auc=streaming_auc.auc(self._group.host_sum("valid auc", counts))
        )

    def _save(self, *, waits: bool) -> None:
        if self._saved_step != self.state.step:
            self._saver.save(self.state, waits=waits)
            self._saved_step = self.state.step
        elif waits:
            self._saver.finish()


def _pays_to_compile(replica: Replica) -> bool:
    """On a CPU, XLA halves the time of a step. It first takes some four seconds, in which a short run is over."""
    training = replica.training
    is_short = training.total_steps <= min(SHORT_STEPS, _SHORT_ROWS / training.batch_size)
    return not (is_short and "CPU" in replica.group.device and training.job.train.precision == "float32")


def _histogram(prepared: Prepared, label: str, steps: range, outcome: Outcome) -> np.ndarray:
    batches, taken = prepared.chunk.batches, slice(steps.start, steps.stop)
    return streaming_auc.histogram(outcome.predictions, batches.labels[label][taken], batches.weights[label][taken])
