"""Finds a common type for a column whose type differs from file to file, without changing any value."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from sparkwide.errors import DataError
from sparkwide.values.text import literal_texts
from sparkwide.values.types import with_items


def common_schema(schemas: Iterable[Iterable[pa.Field]]) -> pa.Schema:
    """Returns a schema that can hold the columns of all the schemas. Names are matched in any letter case."""
    alike = defaultdict(list)
    for schema in schemas:
        for field in schema:
            alike[field.name.lower()].append(field)
    return pa.schema((fields[0].name, _common_type([field.type for field in fields])) for fields in alike.values())


def widened(values: pa.Array, field: pa.Field) -> pa.Array:
    """Converts one file's values to the type that their column has in the `common_schema`."""
    own, kind = values.type, field.type
    if own == kind:
        return values
    if types.is_null(own):
        return pa.nulls(len(values), kind)
    if types.is_list(own) and types.is_list(kind):
        return with_items(values, widened(values.flatten(), field.with_type(kind.value_type)))
    if types.is_struct(own) and types.is_struct(kind):
        members = dict(zip(map(str.lower, own.names), values.flatten(), strict=True))
        arrays = [widened(members.get(member.name.lower(), pa.nulls(len(values))), member) for member in kind]
        return pa.StructArray.from_arrays(arrays, kind.names, mask=values.is_null())
    # This is refused only on reading, since the job may not use the column.
    if types.is_nested(own) or types.is_nested(kind):
        raise DataError(f"Column {field.name!r} is {kind} and {own} in different files. Write them alike.")
    if not types.is_string(kind) or types.is_binary(own):
        return values.cast(kind)
    if types.is_timestamp(own) and own.tz:
        return pc.binary_join_element_wise(literal_texts(values), "Z", "")
    return literal_texts(values)


def _common_type(kinds: Sequence[pa.DataType]) -> pa.DataType:
    """Returns a type that can hold all of these types.

    Scalars that differ become text, unless all are integers, since a double would round 64-bit ids.
    """
    known = [kind for kind in dict.fromkeys(kinds) if not types.is_null(kind)] or [pa.string()]
    if all(map(types.is_list, known)):
        return pa.list_(_common_type([kind.value_type for kind in known]))
    if all(map(types.is_struct, known)):
        return pa.struct(common_schema(known))
    if len(known) == 1:
        return known[0]
    if all(map(types.is_integer, known)):
        return pa.int64()
    return next(filter(types.is_nested, known), pa.string())
