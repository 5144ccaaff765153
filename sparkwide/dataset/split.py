"""Which split each row belongs to. It follows from the row's values alone, so it can be replayed."""

from collections.abc import Mapping, Sequence
from datetime import UTC

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkwide.config import Feature, Job
from sparkwide.dataset import values
from sparkwide.dataset.encoded import HELD_OUT
from sparkwide.dataset.projection import Projection
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import JobError
from sparkwide.sources.formats import PROBLEM
from sparkwide.spark import sql
from sparkwide.values.times import parse_time

SPLIT = "_sparkwide_split"
CONTENT = "_sparkwide_content"
_QUANTILE_SAMPLE = 100_000


def content_hash(frame: DataFrame, columns: Sequence[str]) -> str:
    """It does not depend on the order of the columns."""
    types = {field.name: field.dataType for field in frame.schema}
    hashed = [
        sql.name(column) if isinstance(types[column], T.AtomicType) else f"CAST({sql.name(column)} AS STRING)"
        for column in sorted(columns, key=str.lower)
    ]
    return f"xxhash64(0, {', '.join(hashed or ['0'])})"


def uniform(*parts: object) -> str:
    """A number in [0, 1) that depends on its parts alone."""
    return f"(shiftrightunsigned(xxhash64({', '.join(map(str, parts))}), 11) / {2**53}D)"


def moment(projection: Projection, column: str, numeric: bool, time_format: str | None) -> str:
    """A number that orders rows in time: the column's own, or its seconds since 1970 in UTC."""
    if numeric and not time_format:
        value = values.number(projection, column)
    else:
        clock = values.wall_clock(
            projection, column, Feature(columns=(column,), encoding="time", time_format=time_format)
        )
        seconds = f"hour({clock}) * 3600 + minute({clock}) * 60 + CAST(extract(SECOND FROM {clock}) AS DOUBLE)"
        value = projection.let(f"unix_date(CAST({clock} AS DATE)) * 86400D + {seconds}")
    projection.check(f"{value} IS NULL", column, "which must say when the row happened")
    return value


def split_of(
    projection: Projection, columns: Sequence[str], job: Job, starts: Mapping[str, float], numeric_time: bool
) -> str:
    """For the rows of `[input]`."""
    split = job.split
    if split.column:
        when = moment(projection, find_column(split.column, columns, "split.column"), numeric_time, split.time_format)
        cases = [f"WHEN {when} >= {starts[name]!r}D THEN '{name}'" for name in ("test", "valid") if name in starts]
    else:
        keys = [values.column_text(projection, find_column(key, columns, "split.key")) for key in split.key]
        draw = projection.let(uniform(job.seed, values.cross_text(keys) if keys else projection.let(CONTENT)))
        test, valid = (split.fraction(name) or 0.0 for name in ("test", "valid"))
        ends = {"test": test, "valid": test + valid}
        cases = [f"WHEN {draw} < {end!r}D THEN '{name}'" for name, end in ends.items() if split.fraction(name)]
    return projection.let(f"CASE {' '.join(cases)} ELSE 'train' END") if cases else "'train'"


def period_starts(frame: DataFrame, job: Job, numeric_time: bool) -> dict[str, float]:
    """Where valid and test begin. A fraction is judged on a bounded sample that partitioning does not affect."""
    split = job.split
    if not split.column:
        return {}
    starts = {name: _start(job, name, numeric_time) for name in HELD_OUT if split.fraction(name) is None}
    if any(split.fraction(name) for name in HELD_OUT):
        projection = Projection(frame)
        when = moment(
            projection,
            find_column(split.column, frame.columns, "split.column"),
            numeric_time,
            split.time_format,
        )
        timed = projection.select({"moment": when, CONTENT: CONTENT, PROBLEM: projection.problem()})
        sample = timed.where(f"{PROBLEM} IS NULL").orderBy(CONTENT, "moment").limit(_QUANTILE_SAMPLE).select("moment")
        moments = np.sort([row[0] for row in sample.collect()])
        end = len(moments)
        for name in ("test", "valid"):
            if (fraction := split.fraction(name)) and end:
                starts[name] = float(moments[min(max(end - round(fraction * len(moments)), 0), end - 1)])
            end = int(np.searchsorted(moments, starts.get(name, np.inf)))
    if starts.get("valid", -np.inf) > starts.get("test", np.inf):
        raise JobError("split.valid starts after split.test. Swap them.")
    return starts


def _start(job: Job, name: str, numeric_time: bool) -> float:
    split = job.split
    given = str(getattr(split, name))
    if numeric_time and not split.time_format:
        try:
            return float(given)
        except ValueError:
            raise JobError(f"split.{name} is {given!r}, but {split.column!r} holds numbers. Give a number.") from None
    if (time := parse_time(given) or parse_time(given, split.time_format)) is None:
        raise JobError(f"split.{name} is {given!r}, which is no time. Write it like 2024-05-01 or 2024-05-01T12:00.")
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
