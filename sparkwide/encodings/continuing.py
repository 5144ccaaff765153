"""Starts an encoder from an earlier one, so that known values keep their ids."""

from typing import Any

from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import JobError

_MAY_CHANGE = {"columns", "name", "min_count", "max_size", "forget_after", "when_scoring"}


def continued(fresh: Encoder, earlier: Encoder) -> Encoder:
    """`fresh` is what the job asks for today, not yet fitted."""
    if change := _first_change(fresh, earlier):
        raise cannot_carry_over(change)
    features = []
    for now, before in zip(fresh.features, earlier.features, strict=True):
        width = before.width if before.pooling() == "concat" else now.width
        features.append(before.changed(settings=now.settings, width=width, buckets=max(before.buckets, now.buckets)))
    return fresh.changed(features=tuple(features), targets=earlier.targets, run=earlier.run + 1)


def cannot_carry_over(change: str) -> JobError:
    return JobError(f"train.init_from cannot carry this over: {change}. Undo it, or start cold without init_from.")


def differences(prefix: str, now: dict[str, Any], before: dict[str, Any]) -> list[str]:
    return [
        f"{prefix}{key} changed from {before.get(key)!r} to {value!r}"
        for key, value in now.items()
        if value != before.get(key)
    ]


def _first_change(fresh: Encoder, earlier: Encoder) -> str | None:
    changes = differences("label.", {"task": fresh.target.task}, {"task": earlier.target.task})
    changes += [f"the feature {name!r} is new" for name in fresh.by_name if name not in earlier.by_name]
    changes += [f"the feature {name!r} is gone" for name in earlier.by_name if name not in fresh.by_name]
    if not changes and list(fresh.by_name) != list(earlier.by_name):
        changes.append("the features are in another order")
    for name in fresh.by_name.keys() & earlier.by_name.keys():
        now, before = (
            {"columns": feature.columns, "is_bag": feature.is_bag} | feature.settings.model_dump(exclude=_MAY_CHANGE)
            for feature in (fresh.by_name[name], earlier.by_name[name])
        )
        changes += differences(f"in the feature {name!r}, ", now, before)
    return changes[0] if changes else None
