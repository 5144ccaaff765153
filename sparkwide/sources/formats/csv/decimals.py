"""Rewrites numbers such as 1.234,5 and 1,234.5 as 1234.5."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config.source import Source
from sparkwide.errors import DataError

_OTHER_GROUP_MARKS = " '’\u00a0\u202f"


@dataclass(frozen=True)
class Notation:
    """A way to write numbers, with a decimal mark and thousands separators. Text that does not fit is left alone."""

    decimal: str
    group_marks: str

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        whole = f"[1-9][0-9]{{0,2}}([{self.group_marks}][0-9]{{3}})+|[0-9]*"
        return re.compile(f"^ *[+-]?({whole})([{self.decimal}][0-9]+)?([eE][+-]?[0-9]+)? *$")

    def rewrite(self, text: str | None) -> str | None:
        if text is None or not self.pattern.match(text):
            return text
        return text.translate(str.maketrans(self.decimal, ".", self.group_marks))

    def rewrite_all(self, texts: pa.Array) -> pa.Array:
        plain = pc.replace_substring(pc.replace_substring_regex(texts, f"[{self.group_marks}]", ""), self.decimal, ".")
        return pc.if_else(pc.match_substring_regex(texts, self.pattern.pattern), plain, texts)


POINT = Notation(".", "," + _OTHER_GROUP_MARKS)
COMMA = Notation(",", "." + _OTHER_GROUP_MARKS)


def notations(columns: Mapping[str, Sequence[str | None]], source: Source, delimiter: str) -> dict[str, Notation]:
    """Returns the notation of each column that needs rewriting, judged by its values or else by the other columns'."""
    marked = {
        column: [text for text in texts if text and ("," in text or "." in text)] for column, texts in columns.items()
    }
    votes = {column: Counter(filter(None, map(_only_notation, texts))) for column, texts in marked.items()}
    overall = sum(votes.values(), Counter())

    chosen = {}
    for column, texts in marked.items():
        evidence = votes[column] or overall
        unclear = [text for text in texts if POINT.rewrite(text) != COMMA.rewrite(text)]
        if source.decimal:
            notation = COMMA if source.decimal == "," else POINT
        elif evidence:
            notation = evidence.most_common(1)[0][0]
        elif unclear and (delimiter.startswith(";") or any("," in text for text in unclear)):
            example = max(unclear, key=lambda text: "," in text)
            raise DataError(
                f"{source.origin}: {example!r} in column {column!r} may be {POINT.rewrite(example)} or "
                f'{COMMA.rewrite(example)}. Set input.decimal to "." or ",".'
            )
        else:
            notation = POINT
        if notation is COMMA or any(POINT.rewrite(text) != text for text in columns[column]):
            chosen[column] = notation
    return chosen


def _only_notation(text: str) -> Notation | None:
    fitting = [notation for notation in (POINT, COMMA) if notation.pattern.match(text)]
    return fitting[0] if len(fitting) == 1 else None
