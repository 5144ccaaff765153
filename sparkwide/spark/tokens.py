"""Cuts a user's Spark SQL into tokens, with sqlglot. Spark alone parses and evaluates it, so the meaning is Spark's."""

import re
from functools import lru_cache
from typing import NamedTuple


class Token(NamedTuple):
    written: str
    """Its text as the user wrote it, with any quotation marks."""
    space_before: str
    """One space if white space or a comment stood before it, and otherwise nothing."""

    @property
    def name(self) -> str | None:
        """Gives the column that it may name, in lower case. A keyword may name one too."""
        if self.written.startswith("`"):
            return self.written[1:-1].replace("``", "`").lower()
        return self.written.lower() if re.fullmatch(r"\w+", self.written) else None


@lru_cache(maxsize=4096)
def tokens_of(expression: str) -> tuple[Token, ...]:
    """Gives none for an expression with an unclosed quotation mark, whose fault Spark will describe."""
    from sqlglot.dialects.spark import Spark  # jobs without SQL are spared this import
    from sqlglot.errors import TokenError

    # Outside brackets, a first word such as `show` would be taken for a command.
    bracketed = f"({expression}\n)"
    try:
        spans = dict.fromkeys((token.start, token.end + 1) for token in Spark().tokenize(bracketed)[1:-1])
    except TokenError:
        return ()
    ends = [1, *(end for _, end in spans)]
    return tuple(
        Token(bracketed[start:end], " " * (start > last)) for (start, end), last in zip(spans, ends, strict=False)
    )
