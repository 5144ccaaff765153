"""Reports the progress of training to the user and to TensorBoard."""

import tempfile
import time
from typing import Any

import numpy as np
import tensorflow as tf

from sparkwide.progress import Listener, Progress
from sparkwide.storage.location import Location
from sparkwide.training import streaming_auc
from sparkwide.training.plan import Training
from sparkwide.training.state import Epoch, Validation

_SECONDS_BETWEEN_LINES = 10


class Board:
    """Writes TensorBoard logs.

    TensorFlow can write to few kinds of storage, so logs for a remote location are written locally and then copied.
    """

    def __init__(self, target: Location) -> None:
        self._target = target
        self._folder = target if target.is_local else Location.of(tempfile.mkdtemp(prefix="sparkwide-board-"))
        self._writer = tf.summary.create_file_writer(self._folder.path)

    def scalars(self, step: int, figures: dict[str, float | None]) -> None:
        with self._writer.as_default():
            for name, value in figures.items():
                if value is not None:
                    tf.summary.scalar(name, value, step)

    def graph(self, graph: tf.Graph) -> None:
        with self._writer.as_default():
            tf.summary.graph(graph)

    def flush(self) -> None:
        self._writer.flush()
        if self._folder != self._target:
            self._folder.copy_to(self._target)


class Display:
    """Reports the figures of training and validation.

    The loss covers the global batch, whereas the training AUC and accuracy cover only this replica's shard of it.
    """

    def __init__(self, training: Training, listener: Listener, board: Board | None) -> None:
        self._training, self._listener, self.board = training, listener, board
        self._so_far, self._latest = streaming_auc.empty(), streaming_auc.empty()
        self._last_line = time.monotonic()

    def add(self, counts: np.ndarray) -> None:
        self._so_far += counts
        self._latest += counts

    def progress(self, step: int, loss: float, rows_per_second: float) -> None:
        training = self._training
        epoch = (step - 1) // training.steps_per_epoch + 1
        left = (training.total_steps - step) * training.batch_size / rows_per_second if rows_per_second else None
        progress = Progress(step, training.total_steps, epoch, loss, rows_per_second, left)
        self._listener.progress(progress)
        every = training.job.train.display_steps
        if step % every == 0 if every else time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            figures = {
                "accuracy": streaming_auc.accuracy(self._latest),
                "auc": streaming_auc.auc(self._latest),
                "auc so far": streaming_auc.auc(self._so_far),
            }
            self._listener.say(f"{progress}{_listed(figures)}")
            self._record(step, "train", loss=loss, rows_per_second=rows_per_second, auc=figures["auc"])
            self._latest, self._last_line = streaming_auc.empty(), time.monotonic()

    def validated(self, result: Validation, announce: bool) -> None:
        if announce:
            self._listener.say(f"step {result.step:,}{_listed({'valid loss': result.loss, 'valid auc': result.auc})}")
        self._record(result.step, "valid", loss=result.loss, auc=result.auc)

    def epoch_ended(self, number: int, epoch: Epoch, step: int, rows_per_second: float) -> None:
        figures = {"loss": epoch.loss, "valid loss": epoch.valid_loss, "valid auc": epoch.valid_auc}
        self._listener.say(f"epoch {number}  {epoch.rows:,} rows  {rows_per_second:,.0f} rows/s{_listed(figures)}")
        self._record(step, "epoch", loss=epoch.loss)
        self._so_far = streaming_auc.empty()
        if self.board:
            self.board.flush()

    def _record(self, step: int, group: str, **figures: Any) -> None:
        if self.board:
            self.board.scalars(step, {f"{group}/{name}": value for name, value in figures.items()})


def _listed(figures: dict[str, float | None]) -> str:
    return "".join(f"  {name} {value:.4f}" for name, value in figures.items() if value is not None)
