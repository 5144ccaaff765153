"""Detects a CSV file's dialect from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources.formats.csv.dialect import Dialect, Record

NUMBER = re.compile(r"\s*[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?\s*")
EXCEL_HINT = re.compile(r'"?sep=(.)"?\1*$', re.IGNORECASE | re.MULTILINE)
JUDGED_ROWS = 60

_DELIMITERS = (",", "\t", ";", "|", "\x01")


def sniff(text: str, encoding: str, source: Source, likely: str | None = None) -> Dialect:
    """Returns the dialect, detecting whatever `source` does not set.

    The `likely` separator is used if each of the first lines has it.
    """
    lines = text.split("\n", (source.skip_rows or 0) + 10 * JUDGED_ROWS)[source.skip_rows or 0 :]
    dialect = Dialect(quote=source.quote, escape=source.escape or source.quote, encoding=encoding)
    hint = EXCEL_HINT.match(text)
    if source.delimiter or hint:
        delimiter = source.delimiter or (hint[1] if hint else "")
        dialect = replace(dialect, delimiter="\t" if delimiter == r"\t" else delimiter)
    elif likely and all(likely in line for line in lines[:10] if line):
        dialect = _with_padding(dialect, likely, lines)
    else:
        dialect = _with_delimiter(dialect, lines[: 10 * JUDGED_ROWS], source)
    if dialect.quote and any(dialect.quote in line for line in lines):
        dialect = _with_quoting(dialect, "\n".join(lines), source)
    return replace(dialect, multiline=bool(source.multiline)) if source.multiline is not None else dialect


def usual_width(records: Sequence[Record]) -> int:
    counts = Counter(len(record.fields) for record in records)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _with_delimiter(dialect: Dialect, lines: Sequence[str], source: Source) -> Dialect:
    text = "\n".join(lines[:JUDGED_ROWS])
    candidates = [_with_padding(dialect, mark, lines) for mark in _DELIMITERS if mark in text]
    if len(candidates) == 1 and text.count(candidates[0].separator) >= text.count("\n") / 2:
        return candidates[0]
    rows = {candidate: _first_rows(candidate, lines) for candidate in candidates}
    fits = {candidate: _fit(rows[candidate], len(source.columns)) for candidate in candidates}
    best = max((candidate for candidate in fits if fits[candidate]), key=fits.__getitem__, default=dialect)
    if not source.columns and best.separator in ";|" and _splits_further(rows[best]):
        raise DataError(
            f'{source.origin} has no header to show whether "," or "{best.separator}" separates its fields. '
            "Set input.delimiter."
        )
    return best


def _with_padding(dialect: Dialect, mark: str, lines: Sequence[str]) -> Dialect:
    """Returns the dialect with the delimiter `mark`, plus a space if one starts nearly every field below row 1."""
    plain = replace(dialect, delimiter=mark)
    if mark == "\t" or not any(f"{mark} " in line for line in lines[:JUDGED_ROWS]):
        return plain
    records = list(islice(plain.records("\n".join(lines[: 10 * JUDGED_ROWS])), JUDGED_ROWS))
    fields = [field for record in records[1:] or records for field in record.fields[1:] if field]
    padded = sum(field.startswith(" ") for field in fields) > 0.9 * len(fields)
    return replace(dialect, delimiter=f"{mark} ") if padded else plain


def _first_rows(dialect: Dialect, lines: Sequence[str]) -> list[Record]:
    return list(islice(replace(dialect, multiline=True).records("\n".join(lines)), JUDGED_ROWS))


def _fit(records: Sequence[Record], expected_width: int) -> float:
    """Scores how well a delimiter has split these rows. Higher is better.

    The right delimiter gives rows of one width, and leaves no other delimiter in their fields. The first of those rows
    counts most, since it is often the header, which has no lists in it.
    """
    width = usual_width([record for record in records if len(record.fields) > 1])
    regular = [record.fields for record in records if len(record.fields) == width]
    if len(regular) < len(records) / 3 or not regular:
        return 0
    fields = [field for row in regular for field in row]
    clean = sum(bool(NUMBER.fullmatch(field)) or set(field).isdisjoint(_DELIMITERS) for field in fields)
    starts_clean = set("".join(regular[0])).isdisjoint(_DELIMITERS)
    return 2 * len(regular) / len(records) + clean / len(fields) + starts_clean + (width == expected_width)


def _splits_further(records: Sequence[Record]) -> bool:
    """Returns whether all rows have the same number of commas, not counting decimal commas or those of a sentence."""
    texts = [[field for field in record.fields if not NUMBER.fullmatch(field)] for record in records]
    counts = {len(re.findall(r",(?! )", "".join(row))) for row in texts}
    return len(records) > 1 and len(counts) == 1 and counts != {0}


def _with_quoting(dialect: Dialect, text: str, source: Source) -> Dialect:
    if source.escape is None and "\\" + dialect.quote in text:
        candidates = (dialect, replace(dialect, escape="\\"))
        dialect = min(candidates, key=lambda candidate: candidate.quoted_fields.sub("", text).count(dialect.quote))
    return replace(dialect, multiline=_spans_lines(dialect, text))


def _spans_lines(dialect: Dialect, text: str) -> bool:
    """Returns whether a quoted field really spans several lines.

    Two stray quotation marks look like such a field, but then each of its lines is a whole row by itself.
    """
    usual = Counter(line.count(dialect.separator) for line in text.split("\n") if line).most_common(1)[0][0]
    # A few commas turn up in any text, so the count of such a delimiter is evidence only if it is too high for chance.
    is_telling = usual >= (1 if dialect.separator in ("\t", "\x01") else 4)
    for field in dialect.quoted_fields.finditer(text):
        if "\n" in field[1]:
            start, end = text.rfind("\n", 0, field.start()) + 1, text.find("\n", field.end())
            lines = text[start : end if end > 0 else None].split("\n")
            if not is_telling or any(line.count(dialect.separator) != usual for line in lines):
                return True
    return False
