"""Stores a search's trials and proposes the next. Each trial is a small file, so a killed search can resume."""

from statistics import median
from typing import Any, ClassVar

import optuna

from sparkwide.config.tuning import Range, Space
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.tuning.space import distributions_of

_FEWEST_TRIALS = 4
_UNBEATABLE = 1e30


class Trial(Manifest):
    FILE: ClassVar[str] = "trial.json"

    number: int
    """The trial's number. Trial 0 runs the job with its settings unchanged."""
    draws: dict[str, int | float]
    """The values that Optuna drew, by dotted key. For a list of choices, the value is an index."""
    settings: dict[str, Any]
    """The settings that this trial changes, by dotted key."""
    losses: tuple[float, ...] = ()
    """The loss at each validation."""
    score: float | None = None
    """The validation loss of the model that the trial would keep, or the negative of its AUC. Lower is better."""
    pruned: bool = False
    failure: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.score is not None or self.failure is not None


class Study:
    def __init__(self, folder: Location, space: Space, seed: int) -> None:
        self._folder, self._space, self._seed = folder, space, seed
        self.trials = {trial.number: trial for trial in map(Trial.find, folder.children()) if trial}

    def folder_of(self, trial: Trial) -> Location:
        return self._folder / f"trial-{trial.number:04d}"

    def save(self, trial: Trial) -> Trial:
        trial.write(self.folder_of(trial))
        self.trials[trial.number] = trial
        return trial

    @property
    def best(self) -> Trial | None:
        """The trial with the best score. Pruned trials do not count, since run alone they would train for longer."""
        whole = [trial for trial in self.trials.values() if trial.score is not None and not trial.pruned]
        return min(whole, key=lambda trial: (trial.score, trial.number), default=None)

    def ask(self) -> Trial:
        """Proposes and saves a new trial, using Optuna's tree-structured Parzen estimator on the scored trials."""
        if not self.trials:
            return self.save(Trial(number=0, draws={}, settings={}))
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        number, distributions = max(self.trials) + 1, distributions_of(self._space)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=6, seed=self._seed + number))
        for trial in (trial for trial in self.trials.values() if trial.draws and trial.score is not None):
            study.add_trial(optuna.create_trial(params=trial.draws, distributions=distributions, value=trial.score))
        draws = study.ask(distributions).params
        settings = {
            key: values[draws[key]] if isinstance(values, tuple) else _rounded(draws[key], values)
            for key, values in self._space.items()
        }
        return self.save(Trial(number=number, draws=draws, settings=settings))

    def pruning_losses(self, grace: int) -> tuple[float, ...]:
        """Returns, for each validation, the loss above which a trial is pruned.

        That is the median of the best losses that other trials had reached by then. No trial is pruned during the first
        `grace` validations.
        """
        curves = [trial.losses for trial in self.trials.values() if trial.losses and not trial.pruned]
        if len(curves) < _FEWEST_TRIALS:
            return ()
        counts = range(1, max(map(len, curves)) + 1)
        return tuple(median(min(x[:count]) for x in curves) if count > grace else _UNBEATABLE for count in counts)


def _rounded(value: float, within: Range) -> float:
    """Rounds a draw to an integer, or to the fewest digits that keep it in its range and distinct from other draws."""
    if within.is_whole:
        return min(max(round(value), within.low), within.high)
    near = (float(f"{value:.{digits}g}") for digits in range(3, 17))
    grain = (within.high - within.low) / 100
    return next((x for x in near if within.low <= x <= within.high and abs(x - value) <= grain), value)
