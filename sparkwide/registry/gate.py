"""The checks that a candidate must pass to replace the live model."""

import math
from collections.abc import Iterator

from sparkwide.config import Promote
from sparkwide.dataset.encoded import Summary
from sparkwide.evaluation.metrics import Metrics, loss_of
from sparkwide.evaluation.verdict import Finding
from sparkwide.models.bundle import Bundle
from sparkwide.storage.pointer import Pointer, Promotion

_STANDARD_ERRORS = 3


def succession_findings(pointer: Pointer, entry: Promotion, candidate: Bundle, live: Bundle) -> Iterator[Finding]:
    """Whether the candidate may follow the live model at all. These need no rows."""
    if entry.as_of and pointer.live.as_of:
        detail = f"it is as of {entry.as_of}, and the live model as of {pointer.live.as_of}"
        newer = entry.as_of >= pointer.live.as_of
        yield Finding(
            check="backfill",
            passed=newer,
            detail=detail if newer else f"{detail}: a backfill never displaces a newer model",
        )
    if entry.model_id in {earlier.model_id for earlier in pointer.rolled_back}:
        yield Finding(check="rollback", passed=False, detail="this model was rolled back (--force promotes it again)")
    ours, theirs = candidate.encoder.target, live.encoder.target
    if (ours.task, ours.classes) != (theirs.task, theirs.classes):
        yield Finding(
            check="task",
            passed=False,
            detail="the live model has another task or other classes (--force replaces it)",
        )


def model_findings(settings: Promote, metrics: dict[str, Metrics], has_live: bool) -> Iterator[Finding]:
    candidate, live = metrics.get("candidate"), metrics.get("live")
    if candidate is None or (has_live and live is None) or loss_of(candidate)[1] is None:
        yield Finding(
            check="rows",
            passed=False,
            detail="no held-out row has a weight, is new to both models, and can be scored by the live one",
        )
        return
    name, loss, _ = loss_of(candidate)
    if live:
        allowed = live[name] * (1 + settings.tolerance)
        detail = f"{name} is {loss:.4f}, and the live model's {live[name]:.4f} (promote.tolerance)"
        yield Finding(check="loss", passed=loss <= allowed, detail=detail)
        if candidate.get("auc") is not None and live.get("auc") is not None:
            detail = f"AUC is {candidate['auc']:.4f}, and the live model's {live['auc']:.4f} (promote.max_auc_drop)"
            yield Finding(check="auc", passed=candidate["auc"] >= live["auc"] - settings.max_auc_drop, detail=detail)
    if (observed := candidate.get("mean_label")) is not None:
        predicted = candidate["mean_prediction"]
        spread = candidate.get("rmse") or math.sqrt(max(predicted * (1 - predicted), 0))
        allowed = settings.max_calibration_error * abs(observed) + _STANDARD_ERRORS * spread / math.sqrt(
            candidate["rows"]
        )
        detail = (
            f"the mean prediction is {predicted:.4g}, and the mean label {observed:.4g} (promote.max_calibration_error)"
        )
        yield Finding(check="calibration", passed=abs(predicted - observed) <= allowed, detail=detail)


def data_findings(settings: Promote, candidate: Bundle, live: Bundle) -> Iterator[Finding]:
    new, old = candidate.manifest.data, live.manifest.data

    def own_rows(data: Summary) -> int:
        return data.rows.read - data.carried_over

    now, before = own_rows(new), own_rows(old)
    detail = f"the row count is {now:,}, and the live model's was {before:,} (promote.max_rows_ratio)"
    yield Finding(
        check="row count",
        passed=max(now, before) <= settings.max_rows_ratio * min(now, before),
        detail=detail,
    )
    if new.label_mean is not None and old.label_mean is not None:
        scale = live.encoder.target.label_scale(old.label_mean)
        detail = f"the label rate is {new.label_mean:.4g}, and was {old.label_mean:.4g} (promote.max_label_change)"
        yield Finding(
            check="label rate",
            passed=abs(new.label_mean - old.label_mean) <= settings.max_label_change * scale,
            detail=detail,
        )
    rates = {
        name: (h.missing_rate, old.profile[name].missing_rate) for name, h in new.profile.items() if name in old.profile
    }
    if rates:
        name, (rate, earlier) = max(rates.items(), key=lambda item: abs(item[1][0] - item[1][1]))
        detail = f"{name!r} is missing in {rate:.1%} of rows, and was in {earlier:.1%} (promote.max_missing_change)"
        yield Finding(check="missing rates", passed=abs(rate - earlier) <= settings.max_missing_change, detail=detail)
