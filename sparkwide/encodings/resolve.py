"""Matches a job's `[[features]]` against the columns that the data has."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from sparkwide.config import Feature, Job
from sparkwide.config.features import MAX_SPLIT_HASH_WIDTH
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import SPLIT_HASH_PARTS, FeatureSpec
from sparkwide.errors import JobError, suggestion
from sparkwide.values.times import PART_SIZES, text_layout


def find_column(wanted: str, columns: Collection[str], key: str) -> str:
    """The column's name as the data spells it. `key` says who wants it."""
    if wanted in columns:
        return wanted
    if len(matches := [column for column in columns if column.lower() == wanted.lower()]) == 1:
        return matches[0]
    raise JobError(f"{key}: the data has no column {wanted!r}. {suggestion(wanted, columns)}")


def matches(column: str, pattern: str) -> bool:
    return column.lower() == pattern.lower() or fnmatchcase(column.lower(), pattern.lower())


def split_hash_width(distinct: int, feature: str) -> int:
    return _within_split_hash(max(32, SPLIT_HASH_PARTS * (math.isqrt(max(distinct, 1) - 1) + 1)), feature)


def resolve(job: Job, columns: Collection[str], arrays: Collection[str]) -> tuple[FeatureSpec, ...]:
    """One spec for each feature, with the sizes that the job itself gives."""
    features: dict[str, FeatureSpec] = {}
    blocks = sorted(enumerate(job.features), key=lambda block: bool(block[1].cross))  # crosses may name others
    for index, block in blocks:
        key = f"features[{index}]"
        if block.values:
            block = block.model_copy(update={"values": find_column(block.values, arrays, f"{key}.values")})
        for feature in _expand(job, block, key, columns, arrays, features):
            if feature.name in features and not block.name:
                feature = feature.changed(name=f"{feature.name}:{feature.encoding}")
            if feature.name in features:
                raise JobError(f"{key}: there is already a feature {feature.name!r}. Give it another name.")
            stored = f"f{len(features)}_{re.sub(r'[^a-z0-9]+', '_', feature.name.lower())[:40]}"
            features[feature.name] = _sized(feature.changed(stored=stored), key)
    _check_sharing(features)
    return tuple(features.values())


def _expand(
    job: Job,
    block: Feature,
    key: str,
    columns: Collection[str],
    arrays: Collection[str],
    earlier: dict[str, FeatureSpec],
) -> Iterator[FeatureSpec]:
    if block.cross:
        times = [name for name, feature in earlier.items() if feature.part]
        members = tuple(find_column(member, [*columns, *times], f"{key}.cross") for member in block.cross)
        if bags := [member for member in members if member in arrays]:
            raise JobError(f"{key}.cross: {bags[0]!r} is an array, and only single values can be crossed.")
        _refuse_label(job, members, key)
        yield FeatureSpec(name=block.name or "_x_".join(members), stored="", columns=members, settings=block)
        return
    found = list(dict.fromkeys(_columns_of(job, block.columns, columns, key)))
    if block.name and len(found) > 1:
        raise JobError(f"{key}: name is for one feature, but columns matches {len(found)}. Remove name.")
    _refuse_label(job, found, key)
    for column in found:
        is_bag = column in arrays or block.separator is not None
        feature = FeatureSpec(name=block.name or column, stored="", columns=(column,), settings=block, is_bag=is_bag)
        if is_bag and block.encoding not in ("onehot", "hash", "ids"):
            raise JobError(f"{key}: {column!r} is an array, which takes the encoding onehot, hash or ids.")
        if keys := block.given("when_scoring") if is_bag else block.given("values", "max_length", "padding"):
            raise JobError(f"{key}: {keys[0]} does not apply to {column!r}, which is {'a' if is_bag else 'no'} bag.")
        if block.encoding == "time":
            text_layout(block.time_format)
            yield from (feature.changed(name=f"{feature.name}.{part}", part=part) for part in block.parts)
        else:
            yield feature


def _columns_of(job: Job, patterns: Iterable[str], columns: Collection[str], key: str) -> Iterator[str]:
    not_features = {job.label.column.lower(), (job.label.weight or "").lower()}
    for pattern in patterns:
        if not set(pattern) & set("*?[") or any(column.lower() == pattern.lower() for column in columns):
            yield find_column(pattern, columns, f"{key}.columns")
        elif found := [c for c in columns if matches(c, pattern) and c.lower() not in not_features]:
            yield from found
        else:
            raise JobError(f"{key}.columns: no column matches {pattern!r}. {suggestion(pattern, columns)}")


def _refuse_label(job: Job, columns: Iterable[str], key: str) -> None:
    if job.label.column.lower() in map(str.lower, columns):
        raise JobError(f"{key}: {job.label.column!r} is the label, so it cannot be a feature. Remove it.")


def _sized(feature: FeatureSpec, key: str) -> FeatureSpec:
    block = feature.settings
    if feature.part:
        return feature.changed(buckets=PART_SIZES[feature.part])
    if feature.encoding == "bucketize":
        return feature.changed(edges=block.edges, buckets=len(block.edges) + 1 if block.edges else 0)
    if feature.encoding == "split_hash":
        width = split_hash_width(block.distinct, key) if block.distinct else 0
        return feature.changed(width=SPLIT_HASH_PARTS, buckets=_within_split_hash(block.buckets or width, key))
    return feature.changed(buckets=block.buckets or 0, first_id=block.first_id or 0)


def _within_split_hash(width: int, feature: str) -> int:
    if width > MAX_SPLIT_HASH_WIDTH:
        raise JobError(f"{feature}: split_hash reaches {MAX_SPLIT_HASH_WIDTH:,} inputs, not {width:,}. Use hash.")
    return width


def _check_sharing(features: dict[str, FeatureSpec]) -> None:
    for feature in features.values():
        if (owner := features.get(feature.owner)) is None:
            hint = suggestion(feature.owner, features)
            raise JobError(f"{feature.name!r} shares {feature.owner!r}, which is no feature. {hint}")
        if owner.settings.share or owner.encoding != feature.encoding:
            raise JobError(
                f"{feature.name!r} shares {owner.name!r}, which must have the same encoding "
                f"({feature.encoding}) and share nothing itself."
            )


def blocks_of(job: Job, encoder: Encoder) -> dict[str, Feature]:
    """By feature, its `[[features]]` block in this job, which also holds what it says about the model."""
    return {f.name: f.settings for f in encoder.features}
