"""Matches a job's `[[features]]` against the columns that the data has."""

import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from sparkwide.config import Feature, Job
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.registry import ENCODINGS
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError, suggestion


def find_column(wanted: str, columns: Collection[str], key: str) -> str:
    """Returns the column's name as the data spells it. An error names `key`, the job key that asks for the column."""
    if wanted in columns:
        return wanted
    if len(matches := [column for column in columns if column.lower() == wanted.lower()]) == 1:
        return matches[0]
    if not columns:
        raise JobError(f"{key}: the data is empty, and so has no column {wanted!r}. Check what wrote it.")
    raise JobError(f"{key}: the data has no column {wanted!r}. {suggestion(wanted, columns)}")


def matches(column: str, pattern: str) -> bool:
    return column.lower() == pattern.lower() or fnmatchcase(column.lower(), pattern.lower())


def resolve(job: Job, columns: Collection[str], arrays: Collection[str]) -> tuple[FeatureSpec, ...]:
    """Returns the job's features, not yet fitted. `arrays` are those of the `columns` that hold lists."""
    if not job.features:
        raise JobError("The job lists no [[features]], and none have been chosen. Run `sparkwide encode`.")
    features = {feature.name: feature for feature, _ in _features(job, columns, arrays)}
    _check_sharing(features)
    return tuple(features.values())


def blocks_of(job: Job, encoder: Encoder) -> dict[str, Feature]:
    """Returns each feature's `[[features]]` block by the feature's name. A block also holds settings of the model."""
    arrays = [column for f in encoder.features if f.is_bag for column in (f.columns[0], f.values) if column]
    texts = {f.columns[0] for f in encoder.features if not f.is_bag}
    return {f.name: block for f, block in _features(job, encoder.input_columns, set(arrays) - texts)}


def _features(job: Job, columns: Collection[str], arrays: Collection[str]) -> Iterator[tuple[FeatureSpec, Feature]]:
    features: dict[str, FeatureSpec] = {}
    patterns = [pattern for block in job.features for pattern in block.columns if pattern != "*"]
    unnamed = tuple(x for x in job.aggregate_columns if not any(matches(x, pattern) for pattern in patterns))
    blocks = [*job.features, Feature(columns=unnamed, encoding="numeric")] if unnamed else job.features
    # Crosses come last, because they may name other features.
    for index, block in sorted(enumerate(blocks), key=lambda block: bool(block[1].cross)):
        key = f"features[{index}]"
        for feature in (x for one in block.one_by_one() for x in _expand(job, one, key, columns, arrays, features)):
            name = feature.name
            if name in features and not block.name:
                name = f"{name}:{feature.encoding}"
            if name in features:
                raise JobError(f"{key}: there is already a feature {name!r}. Give it another name.")
            features[name] = feature.changed(name=name, stored=_stored(len(features), name))
            yield features[name], block
    for place, column in enumerate(dict.fromkeys(filter(None, (label.exposure for label in job.every_label)))):
        name, found = f"{column}:exposure", (find_column(column, columns, "label.exposure"),)
        stored, block = _stored(len(features) + place, name), Feature(columns=found, encoding="numeric")
        yield ENCODINGS["exposure"](encoding="exposure", name=name, stored=stored, columns=found, given={}), block


def _stored(place: int, name: str) -> str:
    return f"f{place}_{re.sub(r'[^a-z0-9]+', '_', name.lower())[:40]}"


def _expand(
    job: Job,
    block: Feature,
    key: str,
    columns: Collection[str],
    arrays: Collection[str],
    earlier: dict[str, FeatureSpec],
) -> Iterator[FeatureSpec]:
    encoding = ENCODINGS[block.encoding]
    if block.cross:
        offered = [name for name, feature in earlier.items() if feature.IN_CROSSES]
        members = tuple(find_column(member, [*columns, *offered], f"{key}.cross") for member in block.crosses[0])
        if bags := [member for member in members if member in arrays]:
            raise JobError(f"{key}.cross: {bags[0]!r} is an array, and only single values can be crossed.")
        _refuse_label(job, members, key)
        yield from encoding.of(block, name=block.name or "_x_".join(members), columns=members)
        return

    found = list(dict.fromkeys(_columns_of(job, block.columns, columns, key)))
    if block.name and len(found) > 1:
        raise JobError(f"{key}: name is for one feature, but columns matches {len(found)}. Remove name.")
    _refuse_label(job, found, key)
    values = block.values and find_column(block.values, arrays, f"{key}.values")
    for column in found:
        is_bag = (column in arrays or block.separator is not None) and not encoding.TAKES_VECTORS
        if is_bag and not encoding.TAKES_BAGS:
            choices = ", ".join(name for name, other in ENCODINGS.items() if other.TAKES_BAGS)
            raise JobError(
                f"{key}: {column!r} is an array. A bag of categories takes one of the encodings {choices}, "
                'and an array of numbers "vector".'
            )
        if keys := block.differing("when_scoring") if is_bag else block.differing("values", "max_length", "padding"):
            raise JobError(f"{key}: {keys[0]} does not apply to {column!r}, which is {'a' if is_bag else 'no'} bag.")
        yield from encoding.of(block, name=block.name or column, columns=(column,), is_bag=is_bag, values=values)


def _columns_of(job: Job, patterns: Iterable[str], columns: Collection[str], key: str) -> Iterator[str]:
    not_features = {column.lower() for column in (*job.outcome_columns, *(x.exposure or "" for x in job.every_label))}
    for pattern in patterns:
        # Aggregates stay numbers, whatever encoding a block gives to all the columns.
        spared = not_features | set(map(str.lower, job.aggregate_columns if pattern == "*" else ()))
        if not set(pattern) & set("*?[") or pattern.lower() in map(str.lower, columns):
            yield find_column(pattern, columns, f"{key}.columns")
        elif found := [c for c in columns if matches(c, pattern) and c.lower() not in spared]:
            yield from found
        else:
            raise JobError(f"{key}.columns: no column matches {pattern!r}. {suggestion(pattern, columns)}")


def _refuse_label(job: Job, columns: Iterable[str], key: str) -> None:
    for label in job.every_label:
        if label.column.lower() in map(str.lower, columns):
            raise JobError(f"{key}: {label.column!r} is the label, so it cannot be a feature. Remove it.")


def _check_sharing(features: dict[str, FeatureSpec]) -> None:
    for feature in features.values():
        if (owner := features.get(feature.owner)) is None:
            hint = suggestion(feature.owner, features)
            raise JobError(f"{feature.name!r} shares {feature.owner!r}, which is no feature. {hint}")
        if owner.share or owner.encoding != feature.encoding:
            raise JobError(
                f"{feature.name!r} shares {owner.name!r}, which must have the same encoding "
                f"({feature.encoding}) and share nothing itself."
            )
