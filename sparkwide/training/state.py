"""Tracks the progress of training, and decides which model is best, when to lower the rate, and when to stop."""

import math
from collections.abc import Sequence
from typing import Self

from sparkwide.config import Train
from sparkwide.storage.manifests import Record

_CURVE_POINTS = 2000


class Validation(Record):
    step: int
    loss: float
    auc: float | None = None

    def gain_over(self, best: "Validation", monitor: str) -> float:
        if monitor == "auc" and self.auc is not None and best.auc is not None:
            return self.auc - best.auc
        return (best.loss - self.loss) / (best.loss or 1)


class Epoch(Record):
    rows: int
    loss: float
    valid_loss: float | None = None
    valid_auc: float | None = None


class TrainState(Record):
    """The progress of a training run, as a checkpoint stores it.

    Batches and randomness follow from the seed and the step, so this and the weights are all of a run's state.
    """

    step: int = 0
    epoch_rows: int = 0
    epoch_loss: float = 0.0
    epoch_weight: float = 0.0
    rate_scale: float = 1.0
    best: Validation | None = None
    validations_without_gain: int = 0
    epochs: tuple[Epoch, ...] = ()
    validations: tuple[Validation, ...] = ()
    losses: tuple[tuple[int, float], ...] = ()
    """The learning curve, as pairs of a step and the mean loss since the point before. It is thinned as it grows."""

    @property
    def validation(self) -> Validation | None:
        """The validation result of the current step, if there is one."""
        return next((result for result in self.validations[-1:] if result.step == self.step), None)

    def stops_early(self, settings: Train) -> bool:
        return 0 < settings.patience <= self.validations_without_gain

    def trails(self, pruning_losses: Sequence[float]) -> bool:
        """Returns whether the best loss so far is above the pruning loss for this number of validations."""
        return 0 < len(self.validations) <= len(pruning_losses) and (
            min(result.loss for result in self.validations) > pruning_losses[len(self.validations) - 1]
        )

    def kept_step(self, settings: Train) -> int:
        """Returns the step whose model becomes the bundle if training ends here."""
        return self.best.step if self.best and settings.keep == "best" else self.step

    def after_steps(self, steps: int, loss: float, weight: float, rows: float) -> Self:
        """Returns the state after some more steps. `loss`, `weight` and `rows` are sums over those steps."""
        curve = self.losses[1::2] if len(self.losses) >= _CURVE_POINTS else self.losses
        return self._with(
            step=self.step + steps,
            epoch_rows=self.epoch_rows + round(rows),
            epoch_loss=self.epoch_loss + loss,
            epoch_weight=self.epoch_weight + weight,
            losses=(*curve, (self.step + steps, loss / weight)) if weight else curve,
        )

    def after_validation(self, result: Validation, settings: Train) -> Self:
        gain = result.gain_over(self.best, settings.monitor) if self.best else math.inf
        waited = 0 if gain > settings.min_delta else self.validations_without_gain + 1
        plateau = waited and waited % settings.plateau_patience == 0
        return self._with(
            validations=(*self.validations, result),
            best=result if gain > 0 else self.best,
            validations_without_gain=waited,
            rate_scale=self.rate_scale * (settings.plateau_factor if plateau else 1),
        )

    def after_epoch(self) -> Self:
        epoch = Epoch(
            rows=self.epoch_rows,
            loss=self.epoch_loss / (self.epoch_weight or 1),
            valid_loss=self.validation and self.validation.loss,
            valid_auc=self.validation and self.validation.auc,
        )
        return self._with(epochs=(*self.epochs, epoch), epoch_rows=0, epoch_loss=0.0, epoch_weight=0.0)

    def _with(self, **fields: object) -> Self:
        return self.model_copy(update=fields)  # Unlike `changed`, this does not validate the whole curve again.
