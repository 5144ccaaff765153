"""Reads and writes LibSVM, also known as SVMlight and libFM. A line is `label qid:7 id:value id:value # comment`."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from pyspark.sql import DataFrame

from sparkwide.config.source import Source
from sparkwide.sources.formats import content
from sparkwide.sources.formats.rows import FILE, PROBLEM
from sparkwide.sources.formats.scan import Scanner, problem
from sparkwide.sources.formats.sparse_text import (
    ID,
    LINE,
    NUMBER,
    PAIR,
    lines_in,
    matches,
    pair_ids,
    pair_values,
    run_of,
    scan_lines,
)
from sparkwide.spark import sql
from sparkwide.storage.location import File, Location

_JUDGED_ROWS = 100
_TOKEN_END = r"(?![^ \t])[ \t]*+"
_ROW = f"(?:({NUMBER}){_TOKEN_END})?+(?:qid:({ID}){_TOKEN_END})?+" + run_of(PAIR, r" \t")


def read(scanner: Scanner) -> DataFrame:
    """Returns the columns `label`, `ids` and `values`, and also `qid` if the first rows of any file have one."""
    lines = scan_lines(scanner)
    lines = sql.select(lines, {LINE: f"btrim(substring_index({LINE}, '#', 1), ' \\t')"}, keep=True)
    lines = lines.where(f"{LINE} != ''")
    valid = "_sparkwide_valid"
    lines = sql.select(lines, {valid: f"IF({matches(LINE, _ROW)}, {LINE}, NULL)"}, keep=True)

    def first_match(pattern: str) -> str:
        return f"nullif(regexp_extract({valid}, {sql.literal(pattern)}, 1), '')"

    columns = {
        "label": first_match(r"^([^ \t:]++)(?!:)"),
        "ids": pair_ids(valid),
        "values": pair_values(valid),
    }
    if any(content.for_each(scanner.files, partial(_starts_with_queries, scanner.source))):
        columns["qid"] = f"CAST({first_match('qid:([0-9]+)')} AS BIGINT)"
    columns |= {key: sql.name(key) for key in scanner.partitions.types(beside=columns)}
    rest = f"regexp_replace({LINE}, {sql.literal('^' + _ROW)}, '')"
    place = f"length({LINE}) - length({rest}) + 1"
    fault = problem(f"concat('is not `label id:value ...` from character ', {place}, ' on')", LINE)
    return sql.select(lines, columns | {FILE: FILE, PROBLEM: f"IF({valid} IS NULL, {fault}, NULL)"})


def row_lines(source: Source, file: File) -> Iterator[int]:
    """Yields the line number of each row."""
    return (number for number, line in enumerate(lines_in(source, file), 1) if _body(line))


def resembles(lines: Sequence[str]) -> bool:
    bodies = [body for line in lines if (body := _body(line))]
    valid = [body for body in bodies if re.fullmatch(_ROW, body)]
    return 2 * len(valid) >= len(bodies) and any(":" in body for body in valid)


def write_libsvm(frame: DataFrame, folder: Location) -> None:
    """Writes the columns `label`, `ids` and `values` as they are, a file for each partition."""
    pairs = "zip_with(ids, `values`, (id, value) -> concat(id, ':', value))"
    line = f"regexp_replace(concat_ws(' ', CAST(label AS STRING), {pairs}), '[.]0(?= |$)', '')"
    frame.selectExpr(line).write.mode("overwrite").text(folder.for_spark, compression="none")


def _starts_with_queries(source: Source, file: File) -> bool:
    return any("qid:" in body for body in islice(filter(None, map(_body, lines_in(source, file))), _JUDGED_ROWS))


def _body(line: str) -> str:
    return line.partition("#")[0].strip(" \t")
