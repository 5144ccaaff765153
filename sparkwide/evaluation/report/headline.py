"""Builds the top of the report, which says in a sentence and a few figures how the model did."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sparkwide.evaluation.judging import (
    LEAST_GAIN,
    beats_baseline,
    interval,
    is_below_baseline,
    loss_of,
    main_metrics,
    shortage,
)
from sparkwide.evaluation.metrics import Metrics
from sparkwide.evaluation.report.run import Run
from sparkwide.evaluation.report.wording import count, number, percent

Tone = Literal["good", "unsure", "bad"]


@dataclass(frozen=True)
class Figure:
    key: str
    note: str


@dataclass(frozen=True)
class Headline:
    tone: Tone
    status: str
    sentence: str
    figures: list[Figure]


def headline_of(run: Run) -> Headline:
    tone, status, sentence = _against_baseline(run)
    if (verdict := run.verdict) and not run.place:
        passed = all(finding.passed for finding in verdict.findings)
        status = "Refused" if not verdict.promoted else "Promoted" if passed else "Promoted despite failed checks"
        tone = tone if verdict.promoted and passed else "bad"
        sentence += _against_live(verdict.metrics, verdict.paired, loss_of(run.metrics)[0])
    return Headline(tone, status, f"{sentence}.", list(_figures(run))[:4])


def _against_baseline(run: Run) -> tuple[Tone, str, str]:
    figures = run.metrics
    name, loss, baseline = loss_of(figures)
    split = "test" if run.split == "test" else "validation"
    rows = f"{count(figures['rows'])} {split} {'users' if run.target.RECOMMENDS else 'rows'}"
    if loss is None:
        return "unsure", "Too few to judge", f"The {split} rows weigh nothing, so the model cannot be judged"
    if few := shortage(figures):
        return "unsure", "Too few to judge", f"The {rows} hold {few}, so the model cannot be judged"
    start = f"On {rows}, {run.titles[name]} is"
    if not is_below_baseline(figures):
        return "bad", "No gain", f"{start} no better than {run.target.BASELINE}’s"
    sentence = f"{start} {percent(1 - loss / baseline)} below {run.target.BASELINE}’s"
    if beats_baseline(figures):
        return "good", "Beats the baseline", sentence
    return "unsure", "Gain not shown", f"{sentence}, which may be chance"


def _against_live(metrics: dict[str, Metrics], paired: Metrics, name: str) -> str:
    ours, theirs = (metrics.get(model, {}).get(name) for model in ("candidate", "live"))
    if ours is None or not theirs or shortage(paired):
        return ""
    difference = ours / theirs - 1
    if abs(difference) < LEAST_GAIN:
        return ". At the gate it was level with the live model’s"
    ends = interval(paired, "relative_loss")
    doubt = ", which may be chance" if ends and ends[0] <= 1 <= ends[1] else ""
    side = "above" if difference > 0 else "below"
    return f". At the gate it was {percent(abs(difference))} {side} the live model’s{doubt}"


def _figures(run: Run) -> Iterator[Figure]:
    name, _, baseline = loss_of(run.metrics)
    label, prediction = number(run.metrics.get("mean_label")), number(run.metrics.get("mean_prediction"))
    notes = {
        name: f"baseline {number(baseline)}",
        "auc": "baseline 0.5000",
        "pr_auc": f"baseline {label}",
        "mae": "mean absolute error",
        "calibration": f"predicted {prediction}, observed {label}",
        "accuracy": "the likeliest class is the true one",
    }
    return (Figure(key, notes.get(key, "")) for key in main_metrics(run.titles) if key in run.metrics)
