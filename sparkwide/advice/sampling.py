"""Draws a bounded sample from across a source, whose rows may be in any order."""

from collections.abc import Mapping
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkwide.advice.sample import LONGEST_BAG, VECTOR_MARK, Sample
from sparkwide.advice.stray_lines import StrayLine
from sparkwide.config import Source
from sparkwide.dataset.bad_rows import Checked
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import DataError
from sparkwide.sources.derive import mentioned
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.source import SETTINGS, OpenSource, given, open_source
from sparkwide.spark import session, sql
from sparkwide.values.column import MLLIB_FIELDS

_MOST_ROWS, _FEWEST_ROWS, _CELLS = 200_000, 500, 2_000_000
_LONGEST_TEXT = 2000
_LOG_FACTOR, _MOST_EVENTS = 4, 200_000


def draw(
    spark: SparkSession,
    source: Source,
    user: str | None = None,
    *,
    derive: Mapping[str, str] = {},
    frame: DataFrame | None = None,
) -> Sample:
    """With `user`, the sample holds all the rows of some of that column's values. `frame` is read if given."""
    with session.settings(spark, SETTINGS):
        opened = open_source(spark, source, numbers=(), derive=derive) if frame is None else given(source, frame)
        columns, frame = [*opened.columns, *derive], _selected(opened, derive)
        read, bad = frame.selectExpr("count(1)", f"count({PROBLEM})").collect()[0]
        first_bad = Checked(opened, partial(_selected, derive=derive)).first() if bad else None
        if read == bad:
            reason = f"Each of its {bad:,} rows is bad. The first: {first_bad}" if bad else ""
            advice = reason or ("Check `where` and the path" if source.where else "Check the path")
            raise DataError(f"{source.origin} has no rows to judge by. {advice}.")
        wanted = min(max(_CELLS // len(columns), _FEWEST_ROWS), _MOST_ROWS)
        wanted = min(wanted * _LOG_FACTOR, _MOST_EVENTS) if user else wanted
        rows, share = frame.where(f"{PROBLEM} IS NULL"), min(wanted / (read - bad), 1.0)
        if user:
            user = sql.name(find_column(user, columns, "--user"))
            is_drawn = f"pmod(xxhash64({user}), 1000000) < {1e6 * share}"
            rows = rows.where(is_drawn).limit(2 * wanted)
        else:
            rows = rows.sample(fraction=share, seed=0)
        types = {field.name: field.dataType for field in frame.schema}
        table = sql.collect_arrow(sql.select(rows, {name: _bounded(sql.name(name), types[name]) for name in columns}))
    if files := opened.files:
        return Sample(table, read - bad, bad, files.format, files.dialect, files.index_columns, first_bad)
    return Sample(table, read - bad, bad)


def located(spark: SparkSession, source: Source, row: StrayLine) -> DataError:
    """Returns the error `row` with its file and line added. A sample lacks those, so the data is read again."""

    def marked(opened: OpenSource) -> DataFrame:
        frame = _selected(opened)
        same = [
            F.expr(_bounded(sql.name(name), frame.schema[name].dataType)).eqNullSafe(row.values[name])
            for name in opened.columns
            if name in row.values and isinstance(row.values[name], str | int | float)
        ]
        return frame.withColumn(PROBLEM, F.when(F.forall(F.array(*same, F.lit(bool(same))), lambda x: x), row.fault))

    with session.settings(spark, SETTINGS):
        place = Checked(open_source(spark, source, numbers=(), derive={}), marked).first()
    return DataError(f"{place}.") if place else row


def _selected(opened: OpenSource, derive: Mapping[str, str] = {}) -> DataFrame:
    read = mentioned([*derive.values(), opened.settings.where], opened.columns)
    return opened.with_sql(derive, {name: opened.kind_of(name) for name in read}).frame


def _bounded(value: str, kind: T.DataType) -> str:
    """Returns SQL that cuts a long text or array short, and replaces other nested values with a marker."""
    if isinstance(kind, T.StringType | T.BinaryType):
        return f"substring({value}, 1, {_LONGEST_TEXT})"
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.AtomicType):
        return f"slice({value}, 1, {LONGEST_BAG})"
    stored = kind.sqlType() if isinstance(kind, T.UserDefinedType) else kind
    if isinstance(stored, T.StructType) and set(stored.names) == MLLIB_FIELDS:
        return f"named_struct('{VECTOR_MARK}', true)"
    # No encoding takes other nested types, so it is enough to record that the value is nested.
    return value if isinstance(kind, T.AtomicType | T.NullType) else "named_struct('nested', true)"
