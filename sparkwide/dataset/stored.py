"""Tokens to stored columns, in Spark SQL. `features/arrow.py` says the same on Arrow."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.dataset import values
from sparkwide.dataset.arrange import ROW
from sparkwide.dataset.vocabularies import read_vocabularies
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import LARGEST_NUMBER, MISSING_ID, PADDING, SPLIT_HASH_PARTS, UNKNOWN_ID, FeatureSpec
from sparkwide.spark import sql
from sparkwide.storage.location import Location

_LARGEST_BROADCAST = 500_000  # values


def stored(frame: DataFrame, encoder: Encoder, root: Location) -> DataFrame:
    """Replaces each token column. Onehot tokens are text, and their vocabularies lie under `root`.

    Spark can tell that no single value is null, and so writes Parquet columns that read twice as fast.
    """
    for feature in encoder.features:
        if feature.encoding == "onehot":
            owner = encoder.by_name[feature.owner]
            vocabulary = read_vocabularies(frame.sparkSession, root, [owner]).selectExpr("key AS _key", "id AS _id")
            small = owner.buckets <= _LARGEST_BROADCAST
            frame = _look_up(frame, feature, F.broadcast(vocabulary) if small else vocabulary)
    columns = {f.stored: _stored(f) for f in encoder.features if f.encoding != "onehot"}
    columns |= {f.stored_values: f"CAST({f.stored_values} AS ARRAY<FLOAT>)" for f in encoder.lists if f.stored_values}
    return sql.select(frame, columns, keep=True)


def moves_rows(encoder: Encoder) -> bool:
    """Whether `stored` leaves rows in other partitions than they were in."""
    return any(f.encoding == "onehot" and (f.is_bag or f.buckets > _LARGEST_BROADCAST) for f in encoder.features)


def _look_up(frame: DataFrame, feature: FeatureSpec, vocabulary: DataFrame) -> DataFrame:
    column = feature.stored

    def with_id(rows: DataFrame, missing: int) -> DataFrame:
        joined = rows.join(vocabulary, F.expr(f"{values.key(column)} = _key"), "left")
        found = F.expr(f"if({column} IS NULL, {missing}, coalesce(_id, {UNKNOWN_ID}))")
        return joined.withColumn(column, found).drop("_key", "_id")

    if not feature.is_bag:
        return with_id(frame, MISSING_ID)
    items = with_id(frame.selectExpr(ROW, f"posexplode({column}) AS (place, {column})"), PADDING)
    bags = items.groupBy(ROW).agg(F.expr(f"sort_array(collect_list(struct(place, {column}))).{column} AS {column}"))
    return frame.drop(column).join(bags, ROW, "left").withColumn(column, F.expr(f"coalesce({column}, array())"))


def _stored(feature: FeatureSpec) -> str:
    token = feature.stored
    if feature.encoding == "numeric":
        held = f"greatest(least({token}, {LARGEST_NUMBER}), -{LARGEST_NUMBER})"
        return f"CAST(if({token} IS NULL, double('NaN'), {held}) AS FLOAT)"
    if feature.encoding == "split_hash":
        width = feature.buckets // SPLIT_HASH_PARTS
        parts = (
            f"{k * width} + (shiftright({token}, {48 - 16 * k}) & 65535) % {width}" for k in range(SPLIT_HASH_PARTS)
        )
        return f"CAST(if({token} IS NULL, array(), array({', '.join(parts)})) AS ARRAY<INT>)"
    if feature.is_bag:
        return f"transform({token}, x -> {_id(feature, 'x', PADDING)})"
    return _id(feature, token, feature.missing_id)


def _id(feature: FeatureSpec, token: str, missing: int) -> str:
    if feature.encoding == "hash":  # the remainder of the unsigned hash, which is 2⁶⁴ more where Spark's is negative
        buckets = feature.buckets
        found = f"pmod({token} % {buckets} + if({token} < 0, {2**64 % buckets}, 0), {buckets})"
    elif feature.encoding == "bucketize":
        found = f"if({token} IS NULL, NULL, {_bucket(token, feature.edges, 0)})"
    else:
        found = f"{token} - {feature.first_id}"
    return f"coalesce(CAST({found} AS INT), {missing})"


def _bucket(token: str, edges: Sequence[float], first: int) -> str:
    """A binary search, unrolled."""
    if not edges:
        return str(first)
    middle = len(edges) // 2
    below, above = (
        _bucket(token, edges[:middle], first),
        _bucket(token, edges[middle + 1 :], first + middle + 1),
    )
    return f"if({token} < {edges[middle]!r}D, {below}, {above})"
