"""Records how the training data wrote a column's values. This record is called the column's spelling.

A bundle carries it, so that values mean the same when another library has read them. pandas, pyarrow and Spark each
guess the types of a CSV file. They turn the code 007 into the number 7, and the version 2.10 into 2.1. A spelling turns
such a number back into the text that training saw, or refuses the column where that cannot be done.
"""

import re
from decimal import Decimal
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.errors import DataError
from sparkwide.storage.manifests import Record
from sparkwide.values import text
from sparkwide.values.numbers import NUMBER
from sparkwide.values.types import is_number

CSV_MISSING = ("", r"\N")
"""These texts are missing values in every CSV file."""
PANDAS_MISSING = (
    "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>", "N/A", "NA",
    "NULL", "NaN", "None", "n/a", "nan", "null",
)  # fmt: skip
"""pandas reads these texts as missing values by default. To us they are categories, such as NA for Namibia."""
_DECIMAL = r"^[+-]?[0-9]+(\.[0-9]+)?$"
_MINUTES, _WALL_CLOCK = "hours and minutes", "wall clock"
_CLOCKS = {_MINUTES: r"^\d\d:\d\d$", _WALL_CLOCK: r"^\d{4}-\d\d-\d\d[ T][0-9:.]+$"}
_JUDGED_VALUES = 256
_LEAST_CHANCE = 1e-6


class Spelling(Record):
    kind: Literal["text", "integer", "other"] = "other"
    """The type of the column, or of its lists' items, in training. In text, 2.1 and 2.10 are two values."""
    is_literal: bool = False
    """Whether values count by their literal text and not their canonical one, and brackets around a list are text."""
    missing: tuple[str, ...] = ()
    """The job's `input.missing`."""
    is_csv: bool = False
    is_trimmed: bool = False
    """Whether the CSV delimiter has spaces beside it, which are not part of a value."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, if the CSV reader had to rewrite this column's numbers."""
    is_private: bool = False
    """Whether a feature hashes the column, so that no message or stored file may hold its values."""
    forms: tuple[str, ...] = ()
    """What `forms_of` found among the training data's texts."""
    missing_rate: float | None = None
    """The share of the training data's rows that had no value, where that is known."""

    @classmethod
    def of_type(cls, kind: pa.DataType) -> Self:
        kind = kind.value_type if pa.types.is_list(kind) else kind
        return cls(kind="text" if pa.types.is_string(kind) else "integer" if pa.types.is_integer(kind) else "other")

    def continuing(self, earlier: Self) -> Self:
        """Returns the spelling for a warm start, in which known values keep their meaning whatever their type."""
        return self.changed(kind=earlier.kind, is_literal=earlier.is_literal, forms=earlier.forms)

    def without_missing_marks(self, values: pa.Array) -> pa.Array:
        """Replaces the job's missing-value marks with null. The mark "-999" matches the numbers -999 and -999.0."""
        if not self.missing or pa.types.is_nested(values.type) or pa.types.is_null(values.type):
            return values
        marks = pa.array(self.missing)
        if pa.types.is_floating(values.type):  # Comparing as numbers avoids turning every float into text.
            numbers = marks.filter(pc.match_substring_regex(marks, NUMBER)).to_pylist()
            is_mark = pc.is_in(values, pa.array(map(float, numbers), pa.float64()).cast(values.type, safe=False))
        else:
            distinct = values.unique()
            is_mark = pc.is_in(values, distinct.filter(pc.is_in(self.plain_texts(distinct), self.plain_texts(marks))))
        return pc.if_else(is_mark, None, values)

    def plain_texts(self, values: pa.Array) -> pa.Array:
        """Returns each value's text under this column's rules, without undoing what another reader may have changed."""
        if self.is_literal:
            return text.literal_texts(values)
        if self.kind == "text":
            return text.composed(text.canonical_texts(values, keeps_zeros=True))
        return text.canonical_texts(values)

    def texts(self, distinct: pa.Array, column: str) -> pa.Array:
        """Returns each value's canonical text as training saw it. It often calls Python, so pass distinct values."""
        if is_number(distinct.type):
            self._refuse_rounded_ids(distinct, column)
            texts = self.plain_texts(distinct)
            return pa.array([self._written(x, column) for x in texts.to_pylist()], "string") if self.formats else texts
        if self.is_csv and pa.types.is_string(distinct.type):
            distinct = pc.utf8_trim(distinct, " ") if self.is_trimmed else distinct
            if (is_missing := pc.is_in(distinct, pa.array(CSV_MISSING))).true_count:
                distinct = pc.if_else(is_missing, None, distinct)
        # When pyarrow reads a time such as 12:30, it adds the seconds.
        if _MINUTES in self.forms and pa.types.is_string(distinct.type):
            distinct = pc.replace_substring_regex(distinct, r"^(\d\d:\d\d):00$", r"\1")
        return self.plain_texts(distinct)

    @property
    def pandas_missing(self) -> list[str]:
        """Returns the categories of a CSV column that pandas would read as missing values."""
        return [form for form in self.forms if form in PANDAS_MISSING] if self.is_csv else []

    @property
    def is_wall_clock(self) -> bool:
        """Returns whether the training data had times as text with no time zone."""
        return _WALL_CLOCK in self.forms

    def refuse_if_absent(self, column: str, rows: int, *, has_unread_keys: bool) -> None:
        """Raises an error if a key that is absent from all `rows` rows was too seldom missing in training for that.

        JSON leaves missing values out, so an absent key is either missing or renamed. If the rows have no unread key
        that could be its new name, it takes at least twenty rows to refuse.
        """
        if (
            self.missing_rate is not None
            and max(self.missing_rate, 0 if has_unread_keys else 0.5) ** rows < _LEAST_CHANCE
        ):
            raise DataError(
                f"No row has the key {column!r}, which was missing in only {self.missing_rate:.0%} of the training "
                "rows. If it was renamed, give it its old name. If it is truly missing, give it as null."
            )

    @property
    def rules(self) -> tuple[object, ...]:
        """Returns the settings that decide how values are read. Two columns with equal rules read every text alike."""
        of_files = self.is_csv, self.is_trimmed, self.decimal
        return self.kind, self.is_literal, self.missing, *of_files, _MINUTES in self.forms

    @cached_property
    def formats(self) -> tuple[str, ...]:
        """Returns the Python format in which the training data wrote numbers, such as "05" or ".2f".

        There are several if no one format explains all the numerals, and none if the numerals are plain.
        """
        numerals = [form for form in self.forms if re.match(_DECIMAL, form)]
        candidates = sorted({"", *map(_format_of, numerals)})
        for candidate in candidates:
            if all(_canonical(_formatted(x, candidate)) == x for x in numerals):
                return (candidate,) if candidate else ()
        return tuple(candidates)

    def _written(self, numeral: str | None, column: str) -> str | None:
        if numeral is None or not re.match(_DECIMAL, numeral):
            return numeral
        first, *others = sorted({_canonical(_formatted(numeral, style)) for style in self.formats})
        if others:
            raise DataError(
                f"Column {column!r} holds numbers, but in training it was text that spelled one number in several "
                "ways, as 7 and 007 or 2.1 and 2.10 do. Read the column as text."
            )
        return first

    def _refuse_rounded_ids(self, values: pa.Array, column: str) -> None:
        if self.kind == "other" or not pa.types.is_floating(values.type):
            return
        exact_below = 2.0 ** (53 if values.type == pa.float64() else 24)
        if pc.and_(pc.greater_equal(pc.abs(values), exact_below), pc.is_finite(values)).true_count:
            raise DataError(
                f"Column {column!r} holds long ids as floating-point numbers, which have lost their last digits. "
                "Read the column as text or as integers, such as pandas' Int64."
            )


def forms_of(distinct: pa.Array) -> set[str]:
    """Returns the forms among some distinct texts that other readers would change. The result reveals no value.

    It holds the PANDAS_MISSING texts that occur, the names of the kinds of clock time that occur, and the shapes of the
    numerals. A shape keeps only the sign, the length and the outer zeros: 011 for 007, and 1.10 for 2.50.
    """
    some = distinct.take(np.arange(0, len(distinct), len(distinct) // _JUDGED_VALUES + 1))
    numerals = text.canonical_texts(some.filter(pc.match_substring_regex(some, _DECIMAL)), keeps_zeros=True)
    return {
        *distinct.filter(pc.is_in(distinct, pa.array(PANDAS_MISSING))).to_pylist(),
        *(name for name, pattern in _CLOCKS.items() if pc.match_substring_regex(some, pattern).true_count),
        *pc.replace_substring_regex(numerals, r"[2-9]|\B0\B", "1").unique().to_pylist(),
    }


def _format_of(numeral: str) -> str:
    sign, whole, fraction = re.fullmatch(r"([+-]?)(\d+)\.?(\d*)", numeral).groups()  # type: ignore[union-attr]
    width = f"0{len(numeral)}" if len(whole) > 1 and whole.startswith("0") else ""
    return sign.strip("-") + width + (f".{len(fraction)}f" if fraction.endswith("0") else "")


def _formatted(numeral: str, style: str) -> str:
    """Formats a numeral in `style`, or writes it plainly if that format would round it."""
    number = Decimal(numeral.rstrip("0").removesuffix(".") if "." in numeral else numeral)
    written = format(number, style if style.endswith("f") else f"{style}f")
    return written if Decimal(written) == number else f"{number:f}"


def _canonical(numeral: str) -> str:
    return str(text.canonical_text(numeral, keeps_zeros=True))
