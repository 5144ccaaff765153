"""The top of the report: how the model did, in a sentence and a few figures."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sparkwide.evaluation.metrics import LEAST_GAIN, Metrics, beats_baseline, loss_of
from sparkwide.evaluation.report.run import Run
from sparkwide.evaluation.report.wording import METRICS, count, number, percent


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    note: str


@dataclass(frozen=True)
class Headline:
    tone: Literal["good", "bad"]
    status: str
    sentence: str
    figures: list[Figure]


def headline_of(run: Run) -> Headline:
    name, loss, baseline = loss_of(run.metrics)
    rows = f"{count(run.metrics['rows'])} {'test' if run.split == 'test' else 'validation'} rows"
    is_better = bool(beats_baseline(run.metrics))
    if loss is None:
        sentence = f"The {rows} weigh nothing, so the model cannot be judged"
    else:
        how = f"{percent(1 - loss / baseline)} below" if is_better else "no better than"
        sentence = f"On {rows}, {'RMSE' if name == 'rmse' else 'log loss'} is {how} the constant baseline’s"
    status, is_good = "Beats the baseline" if is_better else "No gain", is_better
    if verdict := run.verdict:
        passed = all(finding.passed for finding in verdict.findings)
        status = "Refused" if not verdict.promoted else "Promoted" if passed else "Promoted despite failed checks"
        is_good = is_better and verdict.promoted and passed
        sentence += _against_live(verdict.metrics, name)
    return Headline("good" if is_good else "bad", status, f"{sentence}.", list(_figures(run.metrics))[:4])


def _against_live(metrics: dict[str, Metrics], name: str) -> str:
    ours, theirs = (metrics.get(model, {}).get(name) for model in ("candidate", "live"))
    if ours is None or not theirs:
        return ""
    difference = ours / theirs - 1
    how = f"{percent(abs(difference))} {'above' if difference > 0 else 'below'}"
    how = how if abs(difference) >= LEAST_GAIN else "level with"
    return f". At the gate it was {how} the live model’s"


def _figures(metrics: Metrics) -> Iterator[Figure]:
    name, loss, baseline = loss_of(metrics)
    yield Figure(METRICS[name], number(loss), f"baseline {number(baseline)}")
    label, prediction = number(metrics.get("mean_label")), number(metrics.get("mean_prediction"))
    notes = {
        "auc": "baseline 0.5000",
        "pr_auc": f"baseline {label}",
        "mae": "mean absolute error",
        "calibration": f"predicted {prediction}, observed {label}",
        "accuracy": "the likeliest class is the true one",
    }
    yield from (Figure(METRICS[key], number(metrics[key]), note) for key, note in notes.items() if key in metrics)
