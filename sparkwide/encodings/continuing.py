"""Starts an encoder from an earlier one, so that known values keep their ids."""

from typing import Any

from sparkwide.config import Label
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import JobError

_MAY_CHANGE = {"name", "min_count", "max_size", "forget_after", "when_scoring", "half_life"}


def continued(fresh: Encoder, earlier: Encoder) -> Encoder:
    """Returns `fresh`, the job's unfitted encoder, with what `earlier` has fitted.

    Raises `JobError` if the job has changed in a way that a warm start cannot carry over.
    """
    if change := _first_change(fresh, earlier):
        raise cannot_carry_over(change)
    features = tuple(
        now.continuing(before).changed(log_values=before.log_values, largest_value=before.largest_value)
        for now, before in zip(fresh.features, earlier.features, strict=True)
    )
    targets = [before.changed(column=now.column) for now, before in zip(fresh.targets, earlier.targets, strict=True)]
    spellings = {name: now.continuing(earlier.spelling_of(name)) for name, now in fresh.spellings.items()}
    return fresh.changed(features=features, targets=targets, spellings=spellings, run=earlier.run + 1)


def cannot_carry_over(change: str) -> JobError:
    return JobError(f"train.init_from cannot carry this over: {change}. Undo it, or start cold without init_from.")


def differences(prefix: str, now: dict[str, Any], before: dict[str, Any]) -> list[str]:
    return [
        f"{prefix}{key} changed from {before.get(key)!r} to {value!r}"
        for key, value in now.items()
        if value != before.get(key)
    ]


def _first_change(fresh: Encoder, earlier: Encoder) -> str | None:
    changes = []
    if len(fresh.targets + earlier.targets) > 2:  # If there is only one label, it may be renamed.
        changes += differences("", *({"labels": [t.column for t in x.targets]} for x in (fresh, earlier)))
    for label, was in zip(fresh.targets, earlier.targets, strict=False):
        keys = label.model_dump(include={*Label.model_fields} - {"column"})
        # A setting of 0 is left to be fitted, so it does not count as a change.
        changes += differences("label.", {key: x for key, x in keys.items() if x != 0}, was.model_dump())
    changes += [f"the feature {name!r} is new" for name in fresh.by_name if name not in earlier.by_name]
    changes += [f"the feature {name!r} is gone" for name in earlier.by_name if name not in fresh.by_name]
    if not changes and list(fresh.by_name) != list(earlier.by_name):
        changes.append("the features are in another order")
    for name in (name for name in fresh.by_name if name in earlier.by_name):
        now, before = (
            {"encoding": feature.encoding, "columns": feature.columns, "is_bag": feature.is_bag} | feature.given
            for feature in (fresh.by_name[name], earlier.by_name[name])
        )
        settled = {key: now.get(key) for key in now | before if key not in _MAY_CHANGE}
        changes += differences(f"in the feature {name!r}, ", settled, before)
    return changes[0] if changes else None
