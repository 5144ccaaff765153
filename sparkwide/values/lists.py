"""Builds and changes Arrow list arrays through their lengths and items, and parses lists that are written as text."""

import json
import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BRACKETED = r"(?s)^\s*(\[[^\[\]]*\]|\{[^{}]*\}|\([^(),]*,[^()]*\)|\(\)|[\[{(]\s*['\"].*[\]})])\s*$"
_QUOTED = r"""("(?:[^"\\]|\\.)*")|'((?:[^'\\]|\\.)*)'"""
_NOTHING = ("null", "none", "nan")


def lengths_of(lists: pa.Array) -> np.ndarray:
    """Returns the length of each list. A missing list counts as empty."""
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def lists_of(lengths: np.ndarray, items: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32), items)


def map_items(lists: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    return lists_of(lengths_of(lists), function(lists.flatten()))


def keep_items(lists: pa.Array, keep: np.ndarray) -> pa.Array:
    rows = np.repeat(np.arange(len(lists)), lengths_of(lists))
    return lists_of(np.bincount(rows[keep], minlength=len(lists)), lists.flatten().filter(keep))


def last_items(lists: pa.Array, count: int | None) -> pa.Array:
    lengths = lengths_of(lists)
    if count is None or lengths.max(initial=0) <= count:
        return lists
    return keep_items(lists, np.repeat(np.cumsum(lengths), lengths) - np.arange(lengths.sum()) <= count)


def split(texts: pa.Array, separator: str, *, bracketed: bool) -> pa.Array:
    """Splits each text into a list. Items lose the spaces around them, and empty ones are left out.

    With `bracketed`, and a comma or a space as the separator, a list may also be written as JSON, Python, NumPy or
    PostgreSQL write it: `["a", "b"]`, `[1 2]`, `{1,2}`.
    """
    pieces = map_items(pc.split_pattern(texts, separator), lambda items: pc.utf8_trim(items, " "))
    lists = keep_items(pieces, pc.not_equal(pieces.flatten(), "").to_numpy(zero_copy_only=False))
    if not bracketed or separator.strip() not in (",", ""):
        return lists
    is_bracketed = pc.match_substring_regex(texts, BRACKETED).fill_null(False).to_numpy(zero_copy_only=False)
    item = re.compile(_QUOTED + (r"|([^,\s][^,]*)" if "," in separator else r"|([^,\s]+)"))
    read = [[_item(*match) for match in item.findall(x.strip()[1:-1])] for x in texts.filter(is_bracketed).to_pylist()]
    places = np.where(is_bracketed, len(lists) + np.cumsum(is_bracketed) - 1, np.arange(len(lists)))
    return pa.concat_arrays([lists, pa.array(read, lists.type)]).take(places)


def _item(double_quoted: str, single_quoted: str, bare: str) -> str | None:
    if double_quoted:
        with suppress(ValueError):
            return json.loads(double_quoted, strict=False).encode().decode()
    if bare:
        return None if bare.strip().lower() in _NOTHING else re.sub(r"^(-?[0-9]+)\.$", r"\1", bare.strip())
    return re.sub(r"\\(.)", r"\1", single_quoted or double_quoted[1:-1])
