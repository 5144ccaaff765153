"""Interprets a split's metrics, and notices when they rest on too few rows.

Metrics that an earlier release stored have no intervals.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from sparkwide.config import Job
from sparkwide.evaluation.intervals import ENOUGH
from sparkwide.evaluation.metrics import Metrics
from sparkwide.training.plan import TrainingReport

LEAST_GAIN = 0.001  # A loss must be lower than another by this fraction to count as better.
_DETAILS = ("baseline_", "mean_", "relative_", "normalized_", "inverse_")


def interval(figures: Metrics, name: str) -> list[float] | None:
    found: list[float] | None = figures.get("intervals", {}).get(name)
    return found


def main_metrics(names: Iterable[str]) -> list[str]:
    """Returns the names without those, such as baselines and means, that only put another metric in context."""
    return [name for name in names if not name.startswith(_DETAILS)]


def loss_of(figures: Metrics) -> tuple[str, float, float]:
    """Returns the name of the task's loss, the model's loss, and the constant baseline's loss."""
    name = next(name for name in figures if f"baseline_{name}" in figures)
    return name, figures[name], figures[f"baseline_{name}"]


def is_below_baseline(figures: Metrics) -> bool:
    """Returns whether the model's loss is below the constant baseline's on these rows, even if only by chance."""
    _, loss, baseline = loss_of(figures)
    return loss is not None and loss < baseline * (1 - LEAST_GAIN)


def beats_baseline(figures: Metrics) -> bool:
    """Returns whether the model's loss is below the constant baseline's by more than chance."""
    ends = interval(figures, "relative_loss")
    return is_below_baseline(figures) and ends is not None and ends[1] < 1


def shortage(figures: Metrics) -> str | None:
    """Returns a phrase such as "only 3 positives" if there are too few rows to judge a model by, and otherwise None."""
    if not figures.get("too_few"):
        return None
    kind, count = min(figures["support"].items(), key=lambda item: item[1])
    if count == 0:
        return f"no {kind}"
    kind = re.sub(r"s\b", "", kind, count=1) if count == 1 else kind
    return f"only {count:g} {kind}{'' if count == round(count) else ' in effect, given the weights'}"


def each_label(metrics: Mapping[str, Metrics]) -> dict[str, Metrics]:
    """Returns the metrics by split or, with several labels, by split and label, under keys such as "test (buy)"."""
    return {
        f"{split} ({label})" if label else split: own
        for split, figures in metrics.items()
        for label, own in figures.get("labels", {"": figures}).items()
    }


def shortages(metrics: Mapping[str, Metrics]) -> Iterator[str]:
    """Yields a sentence for each split that has too few rows of some kind."""
    for split, figures in each_label(metrics).items():
        if few := shortage(figures):
            no_auc = " Its AUC is not defined." * (figures.get("auc", 0) is None)
            yield f"The {split} split has {few}: too few to judge the model, which takes {ENOUGH}.{no_auc}"


def among_sampled(metrics: Iterable[Metrics]) -> Iterator[str]:
    """Yields a sentence that says so if the figures compare each event with a few sampled items."""
    for count in {figures["sampled_negatives"] for figures in metrics if "sampled_negatives" in figures}:
        yield (
            f"These figures are among {count} sampled negative(s) for each event, so they are far better than "
            'against the whole catalogue. task = "retrieval" measures that.'
        )


def cautions(job: Job, metrics: Mapping[str, Metrics], training: TrainingReport | None) -> Iterator[str]:
    """Yields a warning for each reason why the metrics, or the choice of the model, may mislead."""
    yield from shortages(metrics)
    yield from among_sampled(metrics.values())
    if job.train.monitor == "auc":
        start, valid = 'train.monitor = "auc"', metrics.get("valid")
        if valid is None:
            yield f"{start} cannot be met, since there are no validation rows. The last model was kept."
        elif valid["auc"] is None or (training and any(result.auc is None for result in training.validations)):
            yield f"{start} cannot be met, since the validation rows are all of one class. The loss chose the model."
        elif few := shortage(valid):
            yield f"{start} chose the model by {few}, and so largely by chance."
