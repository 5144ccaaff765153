"""Recognises numbers that are written for people: `$5,067.26`, `16.14%`, `12 kg`, `1.234,50 €`."""

import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.advice.sample import NEARLY_ALL, Column, shown
from sparkwide.errors import DataError
from sparkwide.values.numbers import parse_numbers

_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|kr\.?|Rs\.?"
_UNIT = r"\p{Sc}|[%‰]|[°\pL][\pL²³/]{0,9}\.?"
_GAP = r"[\s\p{Z}]*"
_AMOUNT = (
    rf"^\(?[-+−]?{_GAP}(?P<before>{_CURRENCY})?{_GAP}\(?[-+−]?[.,]?[0-9](?:[0-9.,'’\p{{Z}}]*[0-9])?\)?"
    rf"{_GAP}(?P<after>{_UNIT})?\)?$"
)
_FEW_UNITS = 4  # With more different units than this, the letters are probably parts of codes.


@dataclass(frozen=True)
class Amounts:
    settings: dict[str, Any]
    """The job keys, `symbols` and `decimal`, with which the amounts can be read."""
    numbers: pa.Array | None
    """The amounts as plain numbers in text, with unreadable values unchanged, or None if their units differ."""
    warning: str | None = None


def amounts_of(column: Column, given_decimal: str | None = None) -> Amounts | None:
    """Returns how to read the column as amounts, or None if it does not hold any.

    `given_decimal` decides the decimal mark for amounts that could be read with either mark.
    """
    if not pa.types.is_string(column.values.type) or not column.strays:
        return None
    parts = pc.extract_regex(column.texts, _AMOUNT).drop_null()
    units = {unit.lower(): unit for side in parts.flatten() for unit in side.unique().to_pylist() if unit}
    if len(parts) < NEARLY_ALL * column.present or len(units) > _FEW_UNITS:
        return None
    symbols = sorted(units.values())
    point, comma = (parse_numbers(column.texts, symbols, mark) for mark in ".,")
    # If both marks fit, this prefers the reading in which the mark in the text groups thousands.
    decimal, numbers = max((".", point), (",", comma), key=lambda x: (-x[1].null_count, pc.sum(pc.abs(x[1])).as_py()))
    if len(numbers) - numbers.null_count < NEARLY_ALL * column.present:
        return None
    if sum(column.strays.values()) <= (1 - NEARLY_ALL) * column.present and symbols:
        return None  # These are a few typos among plain numbers, whose unit is unknown.
    if numbers.null_count == parse_numbers(column.texts).null_count:
        return None
    settings = ({"symbols": symbols} if symbols else {}) | {"decimal": decimal}
    if len(symbols) > 1:
        listed = ", ".join(map(shown, symbols))
        warning = f"has amounts in {listed}. If those are one unit, make it numeric with symbols = [{listed}]"
        return Amounts(settings, None, warning)
    if point.null_count == comma.null_count and point != comma:
        decimal = given_decimal or _decimal_of(column, decimal)
        numbers = point if decimal == "." else comma
    return Amounts(settings | {"decimal": decimal}, pc.coalesce(numbers.cast(pa.string()), column.texts))


def _decimal_of(column: Column, if_grouped: str) -> str:
    """Returns the decimal mark of amounts such as 1,234, in which three digits follow each mark.

    It raises `DataError` if the values do not show whether the mark groups thousands.
    """
    mark = ",."[if_grouped == ","]
    if any(re.search(rf"(?<![0-9])0[{mark}]", text) for text in column.counts):
        return mark
    if any(re.fullmatch(r"[^0-9]*[0-9]{3}[^0-9]*", text) and mark not in text for text in column.counts):
        return if_grouped  # Hundreds have no mark and thousands have one, so the mark groups thousands.
    example = shown(next(text for text in column.counts if mark in text))
    raise DataError(
        f'{example} in column {column.name!r} may have decimals or thousands. Set input.decimal to "." or ",".'
    )
