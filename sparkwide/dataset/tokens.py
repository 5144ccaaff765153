"""Raw columns to tokens, in Spark SQL. `features/arrow.py` says the same on Arrow."""

import re

from pyspark.sql import types as T

from sparkwide.config.features import MAX_BAG_WIDTH, MAX_TABLE_ROWS
from sparkwide.dataset import values
from sparkwide.dataset.projection import Projection
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import find_column
from sparkwide.encodings.spec import CATEGORICAL, LARGEST_NUMBER, NUMERICAL, PADDING, FeatureSpec
from sparkwide.errors import JobError
from sparkwide.sources.source import visible
from sparkwide.spark import sql
from sparkwide.values.text import value_text

_TIME_FUNCTIONS = {"dayofweek": "weekday", "week": "weekofyear"}


def tokens(
    projection: Projection,
    encoder: Encoder,
    *,
    as_text: tuple[str, ...] = (),
    fitting: bool = False,
    in_training: str | None = None,
) -> dict[str, str]:
    """By stored name. The encodings in `as_text` give their canonical text in place of its hash.

    While `fitting`, what the job leaves open about a range of ids is not yet held against the data.
    Columns known in training only keep their values in the rows where `in_training` holds.
    """
    _read_as_encoder(projection, encoder, in_training)
    result = {}
    for feature in encoder.features:
        hashed = feature.encoding in CATEGORICAL and feature.encoding not in as_text
        if hashed and not (feature.is_bag or feature.is_cross):
            result[feature.stored] = values.column_key(projection, feature.columns[0])
            continue
        token = _token(projection, encoder, feature)
        if feature.encoding == "ids":
            _check_ids(projection, feature, encoder.by_name[feature.owner], token, fitting)
        if feature.stored_values:
            result[feature.stored_values] = _newest(_item_weights(projection, feature, token), feature)
        if feature.is_bag:
            _check_length(projection, feature, token, fitting)
            token = _newest(token, feature)
        if hashed:
            token = f"transform({token}, x -> {values.key('x')})" if feature.is_bag else values.key(token)
        result[feature.stored] = token
    return result


def _read_as_encoder(projection: Projection, encoder: Encoder, in_training: str | None) -> None:
    """Finds the columns however they are spelled, and fixes those known in training only."""
    columns = visible(projection.frame)
    for wanted in encoder.input_columns:
        fixed = encoder.fixed.get(wanted)
        if fixed is not None and not in_training:
            projection.read_as(wanted, sql.literal(fixed))
            continue
        column = find_column(wanted, columns, f"The feature of {wanted!r}")
        if fixed is None:
            projection.read_as(wanted, projection.value_of(column), projection.type_of(column))
        else:
            own = values.column_text(projection, column)
            projection.read_as(wanted, projection.let(f"if({in_training}, {own}, {sql.literal(fixed)})"))


def was_cut(projection: Projection, encoder: Encoder, feature: FeatureSpec) -> str:
    return f"size({_token(projection, encoder, feature)}) > {feature.settings.max_length}"


def _token(projection: Projection, encoder: Encoder, feature: FeatureSpec) -> str:
    if feature.is_cross:
        members = [
            f"CAST({_token(projection, encoder, part)} AS STRING)"
            if (part := encoder.time_part(member))
            else values.column_text(projection, member)
            for member in feature.columns
        ]
        return projection.let(values.cross_text(members))
    column = feature.columns[0]
    if feature.is_bag:
        return _bag(projection, feature)
    if feature.part:
        clock = values.wall_clock(projection, column, feature.settings)
        return f"CAST({_TIME_FUNCTIONS.get(feature.part, feature.part)}({clock}) AS BIGINT)"
    if feature.encoding in NUMERICAL:
        return values.number(projection, column)
    if feature.encoding == "ids":
        return projection.let(f"nullif({values.whole_number(projection, column)}, {PADDING})")
    return values.column_text(projection, column)


def _bag(projection: Projection, feature: FeatureSpec) -> str:
    """Categories as text and ids as integers, with padding as null. A missing bag is an empty one."""
    column, settings = feature.columns[0], feature.settings
    items, kind = _as_array(projection, column, settings.separator)
    if settings.padding is not None:
        padding = sql.literal(value_text(settings.padding) or "")
        items, kind = (
            f"transform({items}, x -> nullif({values.text('x', kind, column)}, {padding}))",
            T.StringType(),
        )
    if feature.encoding != "ids":
        return projection.let(f"transform({items}, x -> {values.text('x', kind, column)})")
    parsed = values.parse_whole("x", kind, column)
    if not isinstance(kind, T.IntegralType):
        projection.check(
            f"exists({items}, x -> {values.unparsed('x', parsed)})", column, "which must hold whole numbers"
        )
    return projection.let(f"transform({items}, x -> nullif({parsed}, {PADDING}))")


def _as_array(projection: Projection, column: str, separator: str | None) -> tuple[str, T.DataType]:
    kind = projection.type_of(column)
    if isinstance(kind, T.ArrayType):
        return f"coalesce({projection.value_of(column)}, array())", kind.elementType
    if separator is None and not isinstance(kind, T.NullType):
        raise JobError(f"Column {column!r} must hold arrays, but is {kind.simpleString()}. For text, set separator.")
    pattern = sql.literal(re.escape(separator or ","))
    pieces = f"transform(split(coalesce({values.column_text(projection, column)}, ''), {pattern}), x -> trim(x))"
    return projection.let(f"filter({pieces}, x -> x != '')"), T.StringType()


def _item_weights(projection: Projection, feature: FeatureSpec, items: str) -> str:
    column = feature.settings.values or ""
    raw, kind = _as_array(projection, column, None)
    weights = projection.let(f"transform({raw}, x -> {values.parse_number('x', kind, column)})")
    rule = f"which must have one number for each item of {feature.columns[0]!r}"
    projection.check(f"size({weights}) != size({items})", column, rule)
    unsound = f"x -> x IS NULL OR abs(x) > {LARGEST_NUMBER}"
    projection.check(f"exists({weights}, {unsound})", column, "which must hold finite numbers")
    return weights


def _newest(bag: str, feature: FeatureSpec) -> str:
    limit = feature.settings.max_length
    return f"if(size({bag}) > {limit}, slice({bag}, -{limit}, {limit}), {bag})" if limit else bag


def _check_length(projection: Projection, feature: FeatureSpec, bag: str, fitting: bool) -> None:
    if feature.settings.max_length or not (fitting or feature.pooling() == "concat"):
        return
    limit = MAX_BAG_WIDTH if fitting else feature.width
    rule = f"which may have {limit:,} items, unless max_length says how many to keep"
    projection.check(f"size({bag}) > {limit}", feature.columns[0], rule, f"concat(size({bag}), ' items')")


def _check_ids(projection: Projection, feature: FeatureSpec, owner: FeatureSpec, token: str, fitting: bool) -> None:
    first = owner.first_id or 0
    sized = owner.settings.buckets if fitting else owner.buckets  # a size that was fitted may still grow
    last = (sized or MAX_TABLE_ROWS) - 1 + (1 if owner.first_id is None else first)
    outside = f"x -> x < {first} OR x > {last}"
    bag = token if feature.is_bag else f"array({token})"
    wrong = f"exists({bag}, {outside})" if feature.is_bag else f"{token} < {first} OR {token} > {last}"
    rule = f"whose ids must lie between {first} and {last}"
    projection.check(wrong, feature.columns[0], rule, f"try_element_at(filter({bag}, {outside}), 1)")
