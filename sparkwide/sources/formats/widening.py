"""Unites frames whose schemas differ, without changing a value."""

from collections import defaultdict
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql.types import (
    ArrayType,
    DataType,
    DecimalType,
    FractionalType,
    IntegralType,
    LongType,
    NullType,
    StringType,
)

from sparkwide.errors import DataError
from sparkwide.sources.formats.rows import FILE, PROBLEM
from sparkwide.sources.formats.scan import union
from sparkwide.spark import sql


def union_by_name(frames: Sequence[DataFrame]) -> DataFrame:
    """Matches columns by name, in any letter case. One that a frame lacks is null there."""
    fields = [{field.name.lower(): field for field in frame.schema} for frame in frames]

    names: dict[str, str] = {}
    types = defaultdict(list)
    for own in fields:
        for key, field in own.items():
            names.setdefault(key, field.name)
            types[key].append(field.dataType)
    order = sorted(names, key=lambda key: key in (FILE, PROBLEM))
    common = {key: _common_type(names[key], types[key]) for key in order}

    widened = []
    for frame, own in zip(frames, fields, strict=True):
        columns = {
            names[key]: _widen(sql.name(own[key].name), own[key].dataType, kind) if key in own else "NULL"
            for key, kind in common.items()
        }
        widened.append(sql.select(frame, columns))
    return union(widened)


def _common_type(column: str, types: Sequence[DataType]) -> DataType:
    """Text where types conflict: a double would round 64-bit ids."""
    known = [kind for kind in types if kind != NullType()] or [StringType()]
    if len({kind.simpleString() for kind in known}) == 1:
        return known[0]
    if all(isinstance(kind, IntegralType) for kind in known):
        return LongType()
    elements = [kind.elementType for kind in known if isinstance(kind, ArrayType)]
    if len(elements) == len(known):
        return ArrayType(_common_type(column, elements))
    if any(kind.typeName() in ("array", "map", "struct") for kind in known):
        spellings = " and ".join(dict.fromkeys(kind.simpleString() for kind in known))
        raise DataError(f"Column {column!r} is {spellings} in different files. Write them alike.")
    return StringType()


def _widen(value: str, own: DataType, common: DataType, depth: int = 0) -> str:
    if own.simpleString() == common.simpleString():
        return value
    if isinstance(own, ArrayType) and isinstance(common, ArrayType):
        item = f"item{depth}"
        return f"transform({value}, {item} -> {_widen(item, own.elementType, common.elementType, depth + 1)})"
    if isinstance(own, DecimalType):
        return f"regexp_replace(CAST({value} AS STRING), '[.]0+$', '')"
    if isinstance(own, FractionalType):  # Java prints ten million as 1.0E7, which would be another id
        whole = f"abs({value}) < 9.2e18 AND {value} = rint({value})"
        return f"IF({whole}, CAST(CAST({value} AS BIGINT) AS STRING), CAST({value} AS STRING))"
    return "NULL" if own == NullType() else f"CAST({value} AS {common.simpleString()})"
