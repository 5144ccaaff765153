"""Values as canonical text, numbers, ids and times, in Spark SQL. `features` says the same on Arrow.

Nothing here depends on ANSI mode or on the session's time zone.
"""

from pyspark.sql import types as T

from sparkwide.config import Feature
from sparkwide.dataset.projection import Projection
from sparkwide.errors import JobError
from sparkwide.spark import sql
from sparkwide.values import text as canonical
from sparkwide.values import times
from sparkwide.values.numbers import MISSING_MARKS

# Spark seeds each argument's hash with the one before, and this long hashes to 0 under Spark's own seed.
_SEED_ZERO = "-365884300664092260L"
_INFINITY = "CAST('inf' AS DOUBLE)"


def text(value: str, kind: T.DataType, column: str) -> str:
    if isinstance(kind, T.StringType):
        whole = sql.literal(canonical.WHOLE_WITH_POINT.replace("$", r"\z"))
        return f"if(endswith({value}, '.0'), regexp_replace({value}, {whole}, '$1'), {value})"
    if isinstance(kind, T.FloatType | T.DoubleType):
        return _float_text(value, kind)
    if isinstance(kind, T.DecimalType) and kind.scale:
        return _trimmed(f"replace(format_number({value}, {kind.scale}), ',', '')")
    if isinstance(kind, T.TimestampType):
        return f"CAST({_wall_clock_of(value, 'UTC')} AS STRING)"
    if isinstance(kind, T.BinaryType):
        return f"hex({value})"
    if not isinstance(kind, T.AtomicType | T.NullType):
        raise JobError(f"Column {column!r} must hold single values here, but is {kind.simpleString()}.")
    return f"CAST({value} AS STRING)"


def key(canonical_text: str, missing: str | None = None) -> str:
    """XXH64 with seed 0, signed. `missing` is a cheaper way to tell that the text is null."""
    return f"if({missing or f'{canonical_text} IS NULL'}, NULL, xxhash64({_SEED_ZERO}, {canonical_text}))"


def column_key(projection: Projection, column: str) -> str:
    value, kind = projection.value_of(column), projection.type_of(column)
    if isinstance(kind, T.StringType | T.IntegralType):  # in one go, so that the text is never stored
        return key(text(value, kind, column), f"{value} IS NULL")
    return key(column_text(projection, column))


def cross_text(members: list[str]) -> str:
    parts = (f"coalesce(concat(CAST(length({member}) AS STRING), ':', {member}), '-')" for member in members)
    return f"concat({', '.join(parts)})"


def column_text(projection: Projection, column: str) -> str:
    return projection.let(text(projection.value_of(column), projection.type_of(column), column))


def parse_number(value: str, kind: T.DataType, column: str) -> str:
    """A double, with NaN as missing."""
    if not isinstance(kind, T.NumericType | T.BooleanType | T.StringType):
        value = text(value, kind, column)
    return f"nanvl(try_cast({value} AS DOUBLE), NULL)"


def parse_whole(value: str, kind: T.DataType, column: str) -> str:
    return f"try_cast({value if isinstance(kind, T.IntegralType) else text(value, kind, column)} AS BIGINT)"


def unparsed(value: str, parsed: str) -> str:
    """Whether there was something, and it could not be read."""
    return f"({parsed} IS NULL AND NOT coalesce({_marks_missing(f'CAST({value} AS STRING)')}, true))"


def number(projection: Projection, column: str, advice: str = "") -> str:
    value, kind = projection.value_of(column), projection.type_of(column)
    parsed = projection.let(parse_number(value, kind, column))
    if not isinstance(kind, T.NumericType | T.BooleanType):
        wrong = unparsed(value, parsed)
        if isinstance(kind, T.StringType):  # Java reads 30d and 12F as numbers
            wrong += f" OR (abs({parsed}) < {_INFINITY} AND substring({value}, -1) > '9')"
        projection.check(wrong, column, f"which must hold numbers{advice}")
    return parsed


def whole_number(projection: Projection, column: str, advice: str = "") -> str:
    value = projection.value_of(column)
    parsed = projection.let(parse_whole(value, projection.type_of(column), column))
    projection.check(unparsed(value, parsed), column, f"which must hold whole numbers{advice}")
    return parsed


def wall_clock(projection: Projection, column: str, settings: Feature) -> str:
    """A TIMESTAMP_NTZ: instants as they are seen in the feature's zone, and other times as they stand."""
    value, kind, zone = projection.value_of(column), projection.type_of(column), settings.timezone
    if isinstance(kind, T.TimestampType):
        return projection.let(_wall_clock_of(value, zone))
    if isinstance(kind, T.TimestampNTZType | T.DateType):
        return projection.let(f"CAST({value} AS TIMESTAMP_NTZ)")
    if settings.unit:
        micros = projection.let(f"{number(projection, column)} * {times.MICROSECONDS[settings.unit]}")
        sound = f"{micros} >= 0 AND {micros} < {times.LAST_MICROSECOND}"
        projection.check(f"NOT ({sound})", column, f"which must count {settings.unit} since 1970")
        return projection.let(_wall_clock_of(f"timestamp_micros(CAST(if({sound}, {micros}, NULL) AS BIGINT))", zone))
    written = column_text(projection, column)
    written = projection.let(f"if({_marks_missing(written)}, NULL, trim({written}))")
    if layout := times.text_layout(settings.time_format):
        pattern, iso = sql.literal(layout.pattern), sql.literal(layout.iso)
        written = projection.let(f"if({written} RLIKE {pattern}, regexp_replace({written}, {pattern}, {iso}), NULL)")
    with_seconds = f"regexp_replace({written}, '([ T][0-9]+:[0-9]+) ?([ZU+-])', '$1:00$2')"  # an offset needs them
    parsed = projection.let(
        f"CASE WHEN {written} RLIKE {sql.literal(f'^{times.WALL_CLOCK}$')} THEN try_cast({written} AS TIMESTAMP_NTZ) "
        f"WHEN {written} RLIKE {sql.literal(f'^(?=.*:){times.WALL_CLOCK}{times.OFFSET}$')} "
        f"THEN {_wall_clock_of(f'try_cast({with_seconds} AS TIMESTAMP)', zone)} END"
    )
    layout_name = settings.time_format or "ISO 8601; for another form set time_format or unit"
    projection.check(unparsed(value, parsed), column, f"which must hold times ({layout_name})")
    return parsed


def _wall_clock_of(instant: str, zone: str) -> str:
    micros = f"unix_micros(from_utc_timestamp({instant}, {sql.literal(zone)}))"
    return f"(TIMESTAMP_NTZ '1970-01-01 00:00:00' + INTERVAL '0.000001' SECOND * {micros})"


def _marks_missing(written: str) -> str:
    return f"lower(trim({written})) IN ({sql.literals(MISSING_MARKS)})"


def _float_text(value: str, kind: T.DataType) -> str:
    smallest, largest = (f"{bound!r}D" for bound in canonical.FIXED_POINT_RANGE)
    shortest = f"CAST(CAST({value} AS STRING) AS DOUBLE)" if isinstance(kind, T.FloatType) else value
    fixed_point = _trimmed(f"format_string('%.{canonical.FIXED_POINT_PLACES}f', {shortest})")
    return (
        f"CASE WHEN {value} IS NULL OR isnan({value}) THEN NULL "
        f"WHEN abs({value}) = {_INFINITY} THEN if({value} > 0, 'inf', '-inf') "
        f"WHEN abs({value}) < {largest} AND {value} = rint({value}) THEN CAST(CAST({value} AS BIGINT) AS STRING) "
        f"WHEN abs({shortest}) >= {smallest} AND abs({shortest}) < {largest} "
        f"THEN {fixed_point} "
        f"ELSE format_string('%.{canonical.EXPONENT_PLACES}e', CAST({value} AS DOUBLE)) END"
    )


def _trimmed(with_point: str) -> str:
    return f"regexp_replace({with_point}, '[.]?0*$', '')"
