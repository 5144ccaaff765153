"""Reads the text format of Paddle's CTR model. A line has deep ids, a tab, wide `id:value` pairs, a tab and a label."""

import re
from collections.abc import Iterator, Sequence

from pyspark.sql import DataFrame

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources.formats import charsets
from sparkwide.sources.formats.listing import PADDLE_SIZES
from sparkwide.sources.formats.rows import FILE, PROBLEM
from sparkwide.sources.formats.scan import Scanner, problem
from sparkwide.sources.formats.sparse_text import (
    ID,
    LINE,
    NUMBER,
    PAIR,
    lines_in,
    matches,
    numbers,
    pair_ids,
    pair_values,
    run_of,
    scan_lines,
)
from sparkwide.spark import sql
from sparkwide.storage.location import File, Location

_ROW = rf" *+{run_of(ID)}\t *+{run_of(PAIR)}(?:\t *+(?:{NUMBER})?+[ \t]*+)?"
_SIZE_KEYS = {"dnn_input_dim": "deep_ids", "lr_input_dim": "wide_ids"}


def read(scanner: Scanner) -> DataFrame:
    """Returns the columns `deep_ids`, `wide_ids`, `wide_values` and `label`, which is null where a line has none."""
    parts = "_sparkwide_parts"
    split = f"IF({matches(LINE, _ROW)}, split(concat({LINE}, '\\t'), '\\t'), NULL)"
    lines = sql.select(scan_lines(scanner).where(f"trim({LINE}) != ''"), {parts: split}, keep=True)
    columns = {
        "deep_ids": numbers(f"{parts}[0]", "[0-9]+", "BIGINT"),
        "wide_ids": pair_ids(f"{parts}[1]"),
        "wide_values": pair_values(f"{parts}[1]"),
        "label": f"nullif(trim({parts}[2]), '')",
    }
    columns |= {key: sql.name(key) for key in scanner.partitions.types(beside=columns)}
    fault = problem("'is not `ids TAB id:value pairs TAB label`'", LINE)
    return sql.select(lines, columns | {FILE: FILE, PROBLEM: f"IF({parts} IS NULL, {fault}, NULL)"})


def sizes(files: Sequence[File]) -> dict[str, int]:
    """Returns the table sizes that each `data.meta.txt` beside the files declares, or the largest where they differ."""
    largest: dict[str, int] = {}
    for folder in dict.fromkeys(file.location.parent for file in files):
        if (folder / PADDLE_SIZES).exists():
            for column, size in _declared_sizes(folder / PADDLE_SIZES).items():
                largest[column] = max(size, largest.get(column, 0))
    return largest


def row_lines(source: Source, file: File) -> Iterator[int]:
    """Yields the line number of each row."""
    return (number for number, line in enumerate(lines_in(source, file), 1) if line.strip(" "))


def resembles(lines: Sequence[str]) -> bool:
    """Returns whether the lines look like Paddle's format.

    One id, a tab and pairs is also a LibSVM row, so some line must have more ids or end in a label.
    """
    valid = [line.split("\t") for line in lines if re.fullmatch(_ROW, line)]
    unlike_libsvm = any(len(deep.split()) > 1 or "".join(label).strip() for deep, _, *label in valid)
    return 2 * len(valid) >= len(lines) and unlike_libsvm and any(fields[1].strip() for fields in valid)


def _declared_sizes(location: Location) -> dict[str, int]:
    text = "\n".join(charsets.lines(location))
    found = {}
    for key, column in _SIZE_KEYS.items():
        if not (size := re.search(rf"^ *{key} *:[ \t]*([1-9][0-9]{{0,17}})\s*$", text, re.MULTILINE)):
            raise DataError(f"{location} needs a line `{key}: N`, with N the size of the table.")
        found[column] = int(size[1])
    return found
