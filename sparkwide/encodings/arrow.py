"""The encoder on Arrow arrays: raw columns to tokens, and tokens to stored columns."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import CATEGORICAL, LARGEST_NUMBER, NUMERICAL, PADDING, SPLIT_HASH_PARTS, FeatureSpec
from sparkwide.encodings.vocabulary import Vocabulary
from sparkwide.errors import DataError
from sparkwide.values.numbers import numbers, whole_numbers
from sparkwide.values.text import cross_text, keys, text, value_text
from sparkwide.values.times import time_parts

Columns = Mapping[str, pa.Array]


def tokens(encoder: Encoder, raw: Columns, *, hashed: bool = True) -> dict[str, pa.Array]:
    """Categories come as hashes, or else as their canonical text."""
    result = {}
    for feature in encoder.features:
        token = _token(encoder, feature, raw)
        if feature.stored_values:
            result[feature.stored_values] = _newest(_item_weights(feature, token, raw), feature)
        if feature.is_bag:
            token = _newest(token, feature)
        if hashed and feature.encoding in CATEGORICAL:
            token = _map_items(token, keys) if feature.is_bag else keys(token)
        result[feature.stored] = token
    return result


def stored(encoder: Encoder, tokens: Columns, vocabularies: Mapping[str, Vocabulary]) -> pa.RecordBatch:
    result = {}
    for feature in encoder.features:
        result[feature.stored] = _stored(feature, tokens[feature.stored], vocabularies.get(feature.owner))
        if column := feature.stored_values:
            result[column] = tokens[column].cast(pa.list_(pa.float32()))
    return pa.record_batch(result)


def _token(encoder: Encoder, feature: FeatureSpec, raw: Columns) -> pa.Array:
    if feature.is_cross:
        members = [(member, encoder.time_part(member)) for member in feature.columns]
        return cross_text([text(_token(encoder, part, raw) if part else raw[name]) for name, part in members])
    column = feature.columns[0]
    values = raw[column]
    if feature.is_bag:
        return _map_items(_as_lists(values, column, feature.settings.separator), lambda items: _items(feature, items))
    if pa.types.is_nested(values.type):
        raise DataError(f"Column {column!r} must hold single values, but is {values.type}.")
    if feature.part:
        return time_parts(values, column, feature.settings, feature.part)
    return numbers(values, column) if feature.encoding in NUMERICAL else _items(feature, values)


def _items(feature: FeatureSpec, values: pa.Array) -> pa.Array:
    """Categories as text and ids as integers, with padding as null."""
    if (padding := feature.settings.padding) is not None:
        values = pc.if_else(pc.equal(text(values), value_text(padding)), None, text(values))
    if feature.encoding != "ids":
        return text(values)
    ids = whole_numbers(values, feature.columns[0])
    return pc.if_else(pc.equal(ids, PADDING), None, ids)


def _as_lists(values: pa.Array, column: str, separator: str | None) -> pa.Array:
    if pa.types.is_null(values.type):
        return values.cast(pa.list_(pa.string()))
    if pa.types.is_nested(values.type):
        return values.cast(pa.list_(values.type.value_type))
    if separator is None:
        raise DataError(f"Column {column!r} must hold lists, but is {values.type}.")
    pieces = pc.split_pattern(text(values), separator)
    items = pc.utf8_trim(pieces.flatten(), " ")
    return _keep_items(_with_items(pieces, items), pc.not_equal(items, "").to_numpy(zero_copy_only=False))


def _item_weights(feature: FeatureSpec, items: pa.Array, raw: Columns) -> pa.Array:
    column = feature.settings.values or ""
    weights = _map_items(_as_lists(raw[column], column, None), lambda values: numbers(values, column))
    if not np.array_equal(_lengths(weights), _lengths(items)):
        raise DataError(f"Column {column!r} must have one number for each item of {feature.columns[0]!r}.")
    if not (np.abs(weights.flatten().to_numpy(zero_copy_only=False)) <= LARGEST_NUMBER).all():
        raise DataError(f"Column {column!r} must hold finite numbers.")
    return weights


def _newest(lists: pa.Array, feature: FeatureSpec) -> pa.Array:
    if (limit := feature.settings.max_length) is None:
        return lists
    lengths = _lengths(lists)
    from_end = np.repeat(np.cumsum(lengths), lengths) - np.arange(lengths.sum())
    return _keep_items(lists, from_end <= limit)


def _stored(feature: FeatureSpec, token: pa.Array, vocabulary: Vocabulary | None) -> pa.Array:
    if feature.encoding == "numeric":
        held = np.clip(token.to_numpy(zero_copy_only=False), -LARGEST_NUMBER, LARGEST_NUMBER)
        return pa.array(held.astype(np.float32))
    if feature.encoding == "split_hash":
        parts = feature.buckets // SPLIT_HASH_PARTS
        pieces = token.drop_null().to_numpy().astype(">i8").view(">u2").reshape(-1, SPLIT_HASH_PARTS)
        ids = np.arange(SPLIT_HASH_PARTS) * parts + pieces.astype(np.int64) % parts
        present = token.is_valid().to_numpy(zero_copy_only=False)
        return _lists(SPLIT_HASH_PARTS * present, pa.array(ids.ravel(), pa.int32()))
    if feature.is_bag:
        return _map_items(token, lambda items: _ids(feature, items, vocabulary, PADDING))
    return _ids(feature, token, vocabulary, feature.missing_id)


def _ids(feature: FeatureSpec, tokens: pa.Array, vocabulary: Vocabulary | None, missing: int) -> pa.Array:
    first = feature.first_id or 0
    values = (tokens.fill_null(first) if tokens.null_count else tokens).to_numpy()
    if vocabulary:
        ids = vocabulary.look_up(values)
    elif feature.encoding == "hash":
        ids = values.view(np.uint64) % np.uint64(feature.buckets)
    elif feature.encoding == "bucketize":
        ids = np.searchsorted(feature.edges, values, side="right")
    else:
        ids = values - first
        if len(outside := values[(ids < 0) | (ids >= feature.buckets)]):
            raise id_outside(feature, outside[0])
    ids = ids.astype(np.int32)
    if tokens.null_count:
        ids[tokens.is_null().to_numpy(zero_copy_only=False)] = missing
    return pa.array(ids)


def id_outside(feature: FeatureSpec, value: int) -> DataError:
    first = feature.first_id or 0
    return DataError(
        f"Column {feature.columns[0]!r} has the id {value}, but its ids must lie between {first} and "
        f"{first + feature.buckets - 1}. Train with more buckets, or with the encoding onehot or hash."
    )


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _lists(lengths: np.ndarray, items: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32), items)


def _with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    """A missing bag becomes an empty one."""
    return _lists(_lengths(lists), items)


def _map_items(lists: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    return _with_items(lists, function(lists.flatten()))


def _keep_items(lists: pa.Array, keep: np.ndarray) -> pa.Array:
    rows = np.repeat(np.arange(len(lists)), _lengths(lists))
    return _lists(np.bincount(rows[keep], minlength=len(lists)), lists.flatten().filter(keep))
