"""Splits a user's Spark SQL into tokens with sqlglot. Only Spark parses and evaluates it, so its meaning is Spark's."""

import re
from functools import lru_cache
from typing import NamedTuple


class Token(NamedTuple):
    written: str
    """The token's text as the user wrote it, with any quotation marks."""
    space_before: str
    """One space if white space or a comment stood before the token, and otherwise an empty string."""

    @property
    def name(self) -> str | None:
        """Returns the column that the token may name, in lower case, or None. A keyword may name a column too."""
        if self.written.startswith("`"):
            return self.written[1:-1].replace("``", "`").lower()
        return self.written.lower() if re.fullmatch(r"\w+", self.written) else None


@lru_cache(maxsize=4096)
def tokens_of(expression: str) -> tuple[Token, ...]:
    """Returns an expression's tokens, or no tokens if it has an unclosed quotation mark, which Spark will report."""
    from sqlglot.dialects.spark import Spark  # Jobs without SQL are spared this import.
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
