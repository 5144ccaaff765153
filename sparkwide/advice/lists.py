"""Recognises lists that are written as text: `a|b`, `1^2`, `[1, 2]`, `{1,2}`, `red; blue`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.advice.sample import NEARLY_ALL, Column
from sparkwide.values import lists
from sparkwide.values.numbers import WHOLE

_NEVER_IN_WORDS = ("|", "^", "\x02")  # Hive separates list items with the last of these.
_ALSO_IN_WORDS = (";", ",", " ")


def separator_of(column: Column) -> str | None:
    texts = column.texts.drop_null()

    def share(matches: pa.Array) -> float:
        return float(pc.mean(matches).as_py() or 0)

    is_object = pc.match_substring_regex(texts, r"""^\{\s*["'][^"']*["']\s*:""")
    if share(pc.and_not(pc.match_substring_regex(texts, lists.BRACKETED), is_object)) > 0.5:
        return "," if share(pc.match_substring(texts, ",")) else " "
    for separator in (*_NEVER_IN_WORDS, *_ALSO_IN_WORDS):
        if share(pc.match_substring(texts, separator)) > 0.05 and (
            separator in _NEVER_IN_WORDS or _are_lists(lists.split(texts, separator, bracketed=False), separator)
        ):
            return separator
    return None


def _are_lists(pieces: pa.Array, separator: str) -> bool:
    """Returns whether the split texts are lists of items, as opposed to phrases.

    In phrases such as "Oslo, Norway", each position has different words. In a list, an item may stand anywhere.
    """
    lengths, items = lists.lengths_of(pieces), pieces.flatten()
    if not np.ptp(lengths) and separator == " ":
        return False
    if pc.mean(pc.match_substring_regex(items, WHOLE)).as_py() >= NEARLY_ALL and np.ptp(lengths):
        return True
    is_first = np.isin(np.arange(len(items)), np.cumsum(lengths) - lengths)
    moves = pc.mean(pc.is_in(items.filter(~is_first), items.filter(is_first).unique())).as_py() or 0
    return separator != " " and moves > 0.5
