"""The record of a run, and the decisions that follow from it: what is best, when to slow down, when to stop."""

from typing import Any

import numpy as np

from sparkwide.config import Train
from sparkwide.training.checkpoints import Epoch, TrainState, Validation

_CURVE_POINTS = 2000


class Journal:
    def __init__(self, settings: Train, position: TrainState) -> None:
        self._settings, self.position = settings, position
        self._curve = list(position.losses)
        self._window = np.zeros(2)

    def _set(self, **changes: Any) -> None:
        self.position = self.position.model_copy(update=changes)

    def add_steps(self, totals: np.ndarray) -> None:
        """`totals` is [steps, (loss, weight, rows)]."""
        loss, weight, rows = totals.sum(axis=0, dtype=np.float64).tolist()
        at = self.position
        self._window += (loss, weight)
        self._set(
            step=at.step + len(totals),
            epoch_rows=at.epoch_rows + round(rows),
            epoch_loss=at.epoch_loss + loss,
            epoch_weight=at.epoch_weight + weight,
        )

    def add_point(self) -> float:
        """Ends a stretch of the learning curve, and returns its mean loss."""
        loss, weight = self._window.tolist()
        self._window[:] = 0
        if weight:
            self._curve = self._curve[1::2] if len(self._curve) >= _CURVE_POINTS else self._curve
            self._curve.append((self.position.step, loss / weight))
            self._set(losses=tuple(self._curve))
        return self._curve[-1][1] if self._curve else 0.0

    def add_validation(self, result: Validation) -> None:
        at, settings = self.position, self._settings
        gain = self._gain(result, at.best) if at.best else np.inf
        waited = 0 if gain > settings.min_delta else at.validations_without_gain + 1
        plateau = waited and waited % settings.plateau_patience == 0
        self._set(
            validations=(*at.validations, result),
            best=result if gain > 0 else at.best,
            validations_without_gain=waited,
            rate_scale=at.rate_scale * (settings.plateau_factor if plateau else 1),
            finished=0 < settings.patience <= waited,
        )

    def end_epoch(self, result: Validation | None) -> Epoch:
        at = self.position
        epoch = Epoch(
            rows=at.epoch_rows,
            loss=at.epoch_loss / (at.epoch_weight or 1),
            valid_loss=result and result.loss,
            valid_auc=result and result.auc,
        )
        self._set(epochs=(*at.epochs, epoch), epoch_rows=0, epoch_loss=0.0, epoch_weight=0.0)
        return epoch

    def finish(self) -> None:
        self._set(finished=True)

    @property
    def kept_step(self) -> int:
        at = self.position
        return at.best.step if at.best and self._settings.keep == "best" else at.step

    def _gain(self, result: Validation, best: Validation) -> float:
        if self._settings.monitor == "auc" and result.auc is not None and best.auc is not None:
            return result.auc - best.auc
        return (best.loss - result.loss) / (best.loss or 1)
