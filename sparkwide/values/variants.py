"""Recognises one word in several spellings, such as `Oslo`, `oslo` and `Oslo `."""

from collections import defaultdict
from typing import NamedTuple

import pyarrow as pa

from sparkwide.values.text import literal_texts, normalized


class Variants(NamedTuple):
    example: list[str]
    are_words: bool
    """Whether the variants are words. Letter case may well matter in codes such as `aB3` and grades such as `a`."""


def variants_among(distinct: pa.Array) -> Variants | None:
    """Returns an example of values that `normalize` would merge, or None if it would merge none."""
    written = literal_texts(distinct.drop_null())
    groups: dict[str, list[str]] = defaultdict(list)
    for spelling, word in zip(written.to_pylist(), normalized(written).to_pylist(), strict=True):
        groups[word].append(spelling)
    if not (several := [group for group in groups.values() if len(set(group)) > 1]):
        return None
    words = [group for group in several if _is_one_word(group)]
    return Variants((words or several)[0][:2], 2 * len(words) > len(several))


def _is_one_word(group: list[str]) -> bool:
    if len({spelling.lower() for spelling in group}) > 1:  # They differ in spaces or Unicode forms.
        return True
    usual = all(x in (x.lower(), x.upper(), x.title(), x.capitalize()) for x in group)
    return usual and len(group[0]) > 1 and not any(map(str.isdigit, group[0]))
