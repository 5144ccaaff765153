"""Starts an encoder from an earlier one, so that the features that both have keep what was fitted for them."""

from typing import Any

from sparkwide.config import Label
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError
from sparkwide.progress import log

_MAY_CHANGE = {
    *("name", "parts", "when_scoring"),
    *("min_count", "max_size", "forget_after", "vocabulary"),
    *("half_life", "smoothing"),
}


def continued(fresh: Encoder, earlier: Encoder) -> Encoder:
    """Returns `fresh`, the job's unfitted encoder, with what `earlier` has fitted.

    Raises `JobError` if the job has changed in a way that a warm start cannot carry over.
    """
    if changes := _label_changes(fresh, earlier):
        raise cannot_carry_over(changes[0])
    if set(map(str.lower, fresh.input_columns)).isdisjoint(map(str.lower, earlier.input_columns)):
        raise cannot_carry_over("the features read none of the columns that the earlier model read")
    before = predecessors(fresh, earlier)
    for change in feature_changes(fresh, earlier):
        log.info("warm start: %s.", change)
    features = [_continuing(f, before[f.name]) if f.name in before else f for f in fresh.features]
    targets = [was.changed(column=now.column) for now, was in zip(fresh.targets, earlier.targets, strict=True)]
    added = {x.lower() for f in fresh.features if f.name not in before for x in f.columns} - earlier.spellings.keys()
    spellings = {
        name: now if name in added else now.continuing(earlier.spelling_of(name))
        for name, now in fresh.spellings.items()
    }
    encoder = fresh.changed(features=features, targets=targets, spellings=spellings, run=earlier.run + 1)
    return encoder.with_features()


def predecessors(encoder: Encoder, earlier: Encoder) -> dict[str, FeatureSpec]:
    """Returns, by name, the feature of `earlier` that each feature continues. New features are left out.

    A feature continues one that encodes the same columns in the same way. Its name only breaks ties, because the
    default name of a column's second feature depends on the order of the job's blocks.
    """
    found: dict[str, FeatureSpec] = {}
    unclaimed = {f.name: meaning_of(f, earlier) for f in earlier.features}
    wanted = {f.name: meaning_of(f, encoder) for f in encoder.features}
    for name in sorted(wanted, key=lambda name: unclaimed.get(name) != wanted[name]):
        if match := next((x for x in (name, *unclaimed) if unclaimed.get(x) == wanted[name]), None):
            found[name] = earlier.by_name[match]
            del unclaimed[match]
    return found


def feature_changes(encoder: Encoder, earlier: Encoder) -> list[str]:
    """Describes each feature that is new, starts afresh or is gone."""
    before = predecessors(encoder, earlier)
    carried, changes = {f.name for f in before.values()}, []
    gone = {f.name: f for f in earlier.features if f.name not in carried}
    for feature in (f for f in encoder.features if f.name not in before):
        if was := gone.pop(feature.name, None):
            now, then = meaning_of(feature, encoder), meaning_of(was, earlier)
            reason = differences("", {key: now.get(key) for key in now | then}, then)[0]
            if feature.share and feature.share not in before:
                reason = f"{feature.share!r} does"
            changes.append(f"the feature {feature.name!r} starts afresh, because {reason}")
        else:
            changes.append(f"the feature {feature.name!r} is new")
    return changes + [f"the feature {name!r} is gone" for name in gone]


def cannot_carry_over(change: str) -> JobError:
    return JobError(f"train.init_from cannot carry this over: {change}. Undo it, or start cold without init_from.")


def differences(prefix: str, now: dict[str, Any], before: dict[str, Any]) -> list[str]:
    return [
        f"{prefix}{key} changed from {before.get(key)!r} to {value!r}"
        for key, value in now.items()
        if value != before.get(key)
    ]


def _continuing(now: FeatureSpec, before: FeatureSpec) -> FeatureSpec:
    return now.continuing(before).changed(log_values=before.log_values, largest_value=before.largest_value)


def meaning_of(feature: FeatureSpec, encoder: Encoder) -> dict[str, Any]:
    """Returns all that gives a feature's ids or numbers their meaning, including that of the features it builds on."""
    settings = {"encoding": feature.encoding, "columns": feature.columns} | feature.given
    settings |= feature.model_dump(include={"is_bag", "part"})
    if feature.share:
        settings["share"] = meaning_of(encoder.by_name[feature.share], encoder)
    if feature.is_cross:
        settings["cross"] = [meaning_of(f, encoder) if (f := encoder.member(x)) else x for x in feature.columns]
    return {key: value for key, value in settings.items() if key not in _MAY_CHANGE}


def _label_changes(fresh: Encoder, earlier: Encoder) -> list[str]:
    changes = []
    if len(fresh.targets + earlier.targets) > 2:  # If there is only one label, it may be renamed.
        changes += differences("", *({"labels": [t.column for t in x.targets]} for x in (fresh, earlier)))
    for label, was in zip(fresh.targets, earlier.targets, strict=False):
        keys = label.model_dump(include={*Label.model_fields} - {"column"})
        # A setting of 0 is left to be fitted, so it does not count as a change.
        changes += differences("label.", {key: x for key, x in keys.items() if x != 0}, was.model_dump())
    return changes
