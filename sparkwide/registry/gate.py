"""Defines the gate, which is the set of checks that a candidate must pass to become the live model."""

from collections.abc import Iterator, Sequence

from sparkwide.config import Promote
from sparkwide.dataset.days.record import Day
from sparkwide.dataset.days.vitals import LabelRate, Vitals, compare, is_shared_by
from sparkwide.encodings.encoder import Encoder
from sparkwide.evaluation.intervals import ENOUGH, Z
from sparkwide.evaluation.judging import interval, loss_of, shortage
from sparkwide.evaluation.metrics import Metrics
from sparkwide.evaluation.verdict import Finding
from sparkwide.models.bundle import Bundle
from sparkwide.registry.retention import refusals_at
from sparkwide.storage.dates import in_order, is_before
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.storage.workdir import Workdir

_STANDARD_ERRORS = 3


def succession_findings(pointer: Pointer, entry: Promotion, candidate: Bundle, live: Bundle) -> Iterator[Finding]:
    """Yields the findings on whether the candidate may follow the live model at all. These checks need no rows."""
    if entry.as_of and pointer.live.as_of:
        detail = f"it is as of {entry.as_of}, and the live model as of {pointer.live.as_of}"
        newer = not entry.is_before(pointer.live.as_of)
        yield Finding(
            check="backfill",
            passed=newer,
            detail=detail if newer else f"{detail}: a backfill never displaces a newer model",
        )
    if entry.model_id in {earlier.model_id for earlier in pointer.rolled_back}:
        yield Finding(check="rollback", passed=False, detail="this model was rolled back (--force promotes it again)")
    if not predict_alike(candidate.encoder, live.encoder):
        yield Finding(
            check="task",
            passed=False,
            detail="the live model has another task, other labels or other classes (--force replaces it)",
        )


def predict_alike(ours: Encoder, theirs: Encoder) -> bool:
    """Returns whether two models have the same tasks, labels and classes, so that their metrics can be compared.

    If there is only one label, its name may differ.
    """

    def meanings(encoder: Encoder) -> list[tuple[object, ...]]:
        return [(len(encoder.targets) > 1 and t.column, t.task, t.classes) for t in encoder.targets]

    return meanings(ours) == meanings(theirs)


def model_findings(
    settings: Promote, metrics: dict[str, Metrics], paired: Metrics, *, has_live: bool
) -> Iterator[Finding]:
    """Yields the findings on the candidate's quality, from the results of `compare_labels`. Every label must pass."""
    labels = metrics.get("candidate", {}).get("labels", ())
    if not labels:
        yield from _label_findings(settings, metrics, paired, has_live)
    for label in labels:
        own = {model: figures["labels"][label] for model, figures in metrics.items()}
        for finding in _label_findings(settings, own, paired["labels"][label], has_live):
            yield finding.changed(detail=f"for {label!r}, {finding.detail}")


def _label_findings(
    settings: Promote, metrics: dict[str, Metrics], paired: Metrics, has_live: bool
) -> Iterator[Finding]:
    candidate, live = metrics.get("candidate"), metrics.get("live")
    if candidate is None or (has_live and live is None) or loss_of(candidate)[1] is None:
        yield Finding(
            check="rows",
            passed=False,
            detail="no held-out row has a weight"
            + (", is new to both models, and can be scored by the live one" if has_live else " and can be judged"),
        )
        return
    if few := shortage(candidate):
        detail = f"the compared rows hold {few}, which is too few to judge a model: that takes {ENOUGH}"
        advice = '(hold more rows out, or set promote.when_unsure = "promote")'
        passed = settings.when_unsure == "promote"
        yield Finding(check="too few", passed=passed, sure=False, detail=detail if passed else f"{detail} {advice}")
    elif live:
        yield from _against_live(settings, candidate, live, paired)
    else:
        yield _against_baseline(settings, candidate)
    # The mean label of a rare class has an interval even where its errors have none.
    if ends := interval(candidate, "mean_error") or interval(candidate, "mean_label"):
        observed, predicted = candidate["mean_label"], candidate["mean_prediction"]
        allowed = settings.max_calibration_error * abs(observed) + _STANDARD_ERRORS * (ends[1] - ends[0]) / (2 * Z)
        detail = (
            f"the mean prediction is {predicted:.4g}, and the mean label {observed:.4g} (promote.max_calibration_error)"
        )
        yield Finding(check="calibration", passed=abs(predicted - observed) <= allowed, detail=detail)


def _against_live(settings: Promote, candidate: Metrics, live: Metrics, paired: Metrics) -> Iterator[Finding]:
    def finding(check: str, within: bool, limit: float, change: Sequence[float], detail: str, key: str) -> Finding:
        """Returns one finding. `within` says whether the difference keeps to the limit; `change` is its interval."""
        sure = bool(change) and not change[0] < limit < change[1]
        passed = within or (not sure and settings.when_unsure == "promote")
        doubt = "" if sure else ", too close to the limit to be sure"
        keys = key if sure or within else f"{key}, promote.when_unsure"
        return Finding(check=check, passed=passed, sure=sure, detail=f"{detail}{doubt} ({keys})")

    name, loss, _ = loss_of(candidate)
    change = [end - 1 for end in interval(paired, "relative_loss") or ()]
    detail = f"{name} is {loss:#.4g}, and the live model's {live[name]:#.4g}{_spread(change, '+.1%')}"
    within = loss <= live[name] * (1 + settings.tolerance)
    yield finding("loss", within, settings.tolerance, change, detail, "promote.tolerance")
    if change := interval(paired, "auc_difference") or []:
        detail = f"AUC is {candidate['auc']:.4f}, and the live model's {live['auc']:.4f}{_spread(change, '+.4f')}"
        within = candidate["auc"] >= live["auc"] - settings.max_auc_drop
        yield finding("auc", within, -settings.max_auc_drop, change, detail, "promote.max_auc_drop")


def _against_baseline(settings: Promote, candidate: Metrics) -> Finding:
    """Compares a first model with its task's baseline. The tolerance excuses only a gap that may be chance."""
    name, loss, baseline = loss_of(candidate)
    change = [end - 1 for end in interval(candidate, "relative_loss") or ()]
    sure = bool(change) and not change[0] < 0 < change[1]
    excused = not sure and (loss <= baseline * (1 + settings.tolerance) or settings.when_unsure == "promote")
    detail = f"{name} is {loss:#.4g}, and the baseline's {baseline:#.4g}{_spread(change, '+.1%')}"
    doubt = "" if sure else ", too close to be sure (promote.tolerance, promote.when_unsure)"
    return Finding(check="baseline", passed=loss <= baseline or excused, sure=sure, detail=detail + doubt)


def _spread(change: Sequence[float], style: str) -> str:
    return f": a change of {change[0]:{style}} to {change[1]:{style}} at 95%" if change else ""


def data_findings(settings: Promote, candidate: Bundle, live: Bundle) -> Iterator[Finding]:
    """Yields the findings on how the candidate's own day departs from the live model's.

    A departure passes if the day before showed it too, because it is then a lasting change and not a bad day.
    """
    today, reference = _own_day(candidate), _own_day(live)
    assert today.vitals
    assert reference.vitals
    earlier = [*candidate.manifest.data.days, *map(_own_day, _last_refused(settings))] if reference.date else []
    between = {x.date: x.vitals for x in earlier if is_before(reference.date, x.date) and is_before(x.date, today.date)}
    witness = next(filter(None, map(between.get, reversed(in_order(between)))), None)
    witnessed = list(compare(settings, witness, reference.vitals)) if witness else []
    for found in compare(settings, today.vitals, reference.vitals):
        if found.check != "relations" or (reference.date and today.date):
            is_lasting = bool(found.departures) and is_shared_by(found, witnessed)
            detail = found.detail + ", and the day before showed that too, so the change has lasted" * is_lasting
            yield Finding(check=found.check, passed=is_lasting or not found.departures, detail=detail)


def _own_day(bundle: Bundle) -> Day:
    """Returns the newest day of a model's data. A model that kept no record has the figures of its training rows."""
    data = bundle.manifest.data
    if data.days:
        return data.days[-1]
    means = [(target, data.label_mean_of(target)) for target in bundle.encoder.targets]
    vitals = Vitals(
        rows=data.rows.read - data.carried_over,
        labels={t.column: LabelRate(mean=x, error=0, scale=t.label_scale(x)) for t, x in means if x is not None},
        missing_rates={name: histogram.missing_rate for name, histogram in data.profile.items()},
    )
    pointer = Pointer.find(bundle.root.parent.parent)
    return Day(date=(pointer and pointer.live.as_of) or "", state="learned", vitals=vitals)


def _last_refused(settings: Promote) -> Iterator[Bundle]:
    """Yields the model that the gate refused last, if it is still in its workdir."""
    for entry in refusals_at(Location.of(settings.to))[-1:]:
        if (bundle := Bundle.find(Workdir.of(entry.workdir).model)) and bundle.model_id == entry.model_id:
            yield bundle
