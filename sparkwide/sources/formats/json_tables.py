"""Recognises a whole table in one JSON value, as pandas writes it by default. Spark would take it for one row."""

import re
from typing import Any

from sparkwide.errors import DataError
from sparkwide.storage.location import File


def shape_of(value: Any, text: str, *, is_alone: bool) -> str | None:
    """Describes how a file's single JSON `value` holds a whole table, or returns None if the file holds rows.

    `text` is the start of the file. A row may have lists too, so lists suggest a table only if `is_alone` says that
    this is a `.json` file and the source's only file.
    """
    if re.match(r"\[\s*\[", text):
        return 'rows as arrays, with no names (pandas\' orient="values")'
    if not isinstance(value, dict) or not value:
        return None
    if isinstance(value.get("data"), list) and value.keys() & {"columns", "schema"}:
        return f'a table under "data" (pandas\' orient="{"split" if "columns" in value else "table"}")'
    parts = list(value.values())
    if all(isinstance(part, dict) and part and part.keys() == parts[0].keys() for part in parts):
        return 'a table by columns or by index (pandas\' orient="columns" or "index")'
    if is_alone and all(isinstance(part, list) and len(part) == len(parts[0]) > 1 for part in parts):
        return "a table by columns, each in a list"
    if is_alone and any(isinstance(part, list) and len(part) > 1 and isinstance(part[0], dict) for part in parts):
        return "its rows in a list within one object"
    return None


def refusal(file: File, shape: str) -> DataError:
    return DataError(
        f'{file.location} holds {shape}. Write an object for each row, as to_json(orient="records", lines=True) '
        "does. If the file is one row, set input.multiline = false."
    )
