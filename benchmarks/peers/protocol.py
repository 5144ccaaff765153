"""What all trainers share: their arguments, the way they are timed, and the line of JSON they print."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from benchmarks.peers.prepared import Records

EMBEDDING_DIM = 16
HIDDEN = (256, 128, 64)
WARM_UP_STEPS = 2


def arguments(description: str | None, learning_rate: float | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="a folder made by benchmarks.data")
    parser.add_argument("--work", type=Path, required=True, help="where prepared input is kept")
    parser.add_argument("--max-steps", type=int, help="train on this many batches only")
    parser.add_argument("--learning-rate", type=float, default=learning_rate)
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="tune on valid")
    parser.add_argument("--compile", action="store_true", help="for plain PyTorch: use torch.compile")
    return parser


class Trial:
    """One pass over the training rows.

    Start-up runs from the birth of the process until `start`, less the time spent preparing input. The
    rows of the warm-up steps are learned from, but count for neither the time nor the speed.
    """

    def __init__(self, options: argparse.Namespace, prepare: Callable[[Path, Path], Records]) -> None:
        self._options = options
        self._startup_seconds = time.time() - psutil.Process().create_time()
        self.records = prepare(options.data, options.work)
        self.rows = self.records.rows("train", options.max_steps)
        self._mark = time.perf_counter()

    def start(self, warm_up_steps: int) -> None:
        self._timed_rows = self.rows - warm_up_steps * self.records.batch_size
        if self._timed_rows <= 0:
            raise SystemExit(f"Nothing is left to time after {warm_up_steps} steps of warm-up.")
        self._startup_seconds += self._lap()

    def stop(self) -> None:
        self._seconds = self._lap()

    def report(self, scores: np.ndarray) -> None:
        result = {
            "rows": self.rows,
            "rows_per_second": self._timed_rows / self._seconds,
            "startup_seconds": self._startup_seconds,
            "peak_bytes": _peak_bytes(),
            "auc": auc(self.records.labels(self._options.split), scores),
        }
        print(json.dumps(result))

    def _lap(self) -> float:
        earlier, self._mark = self._mark, time.perf_counter()
        return self._mark - earlier


def _peak_bytes() -> int:
    """Not from getrusage, whose figure starts at the size of the process that started this one."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a positive outranks a negative, with ties as half."""
    scores = np.ravel(scores)
    positives, negatives = scores[labels == 1], np.sort(scores[labels == 0])
    beaten = sum(np.searchsorted(negatives, positives, side).mean() for side in ("left", "right"))
    return float(beaten / 2 / len(negatives))
