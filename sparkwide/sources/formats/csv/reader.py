"""Reads CSV with Spark's own parser. Every column is text, so that 007 and 20-digit ids survive."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkwide.sources.formats.csv import charsets
from sparkwide.sources.formats.csv.dialect import Dialect
from sparkwide.sources.formats.csv.layout import MAX_COLUMNS, Layout
from sparkwide.sources.formats.csv.survey import Survey, survey
from sparkwide.sources.formats.rows import FILE, PROBLEM, Rows
from sparkwide.sources.formats.scan import Scanner, excerpt, text_schema, union
from sparkwide.spark import sql
from sparkwide.storage.location import File

SETTINGS = {"spark.sql.legacy.javaCharsets": "true"}  # Spark 4 otherwise refuses Windows-1252

_RAW = "_sparkwide_raw"
_NO_TEXT = "CAST(NULL AS STRING)"


def read(scanner: Scanner, numeric: Callable[[str], bool], optional: Collection[str]) -> Rows:
    folder_values = {file: partition.values for file, partition in scanner.partitions.items()}
    found = survey(scanner.source, scanner.files, folder_values, numeric, optional)
    frames = [_read_alike(scanner, found, layout, files) for layout, files in found.layouts.items()]
    if not frames:
        nothing = dict.fromkeys([*found.sample.column_names, FILE, PROBLEM], _NO_TEXT)
        frames = [sql.select(scanner.spark.range(0), nothing)]
    return Rows(union(frames), scanner.files, "csv", found.sample, found.dialect)


def _read_alike(scanner: Scanner, found: Survey, layout: Layout, files: Sequence[File]) -> DataFrame:
    fields = [f"_sparkwide_{position}" for position in range(layout.width)]
    spark_skips_header = layout.header and not layout.skip_rows
    options = _options(layout.dialect) | {"header": str(spark_skips_header)}
    frame = scanner.scan(files, "csv", options, text_schema([*fields, _RAW]))
    frame = frame.where(_holds_anything(fields, layout.dialect))
    if layout.leading_records and not spark_skips_header:
        frame = _without_leading_records(frame, layout.leading_records)

    values = dict(zip((name.lower() for name in layout.names), fields, strict=False))
    if _is_streamed(layout.dialect) and not layout.leading_records:  # this parser keeps a byte-order mark
        marked = sql.literal('(?s)^\ufeff(?:"(.*)"$)?')
        values[layout.names[0].lower()] = f"nullif(regexp_replace({fields[0]}, {marked}, '$1'), '')"
    columns = {name: values.get(name.lower(), _NO_TEXT) for name in found.names}
    if missing := sql.literals(scanner.source.missing):
        columns = {name: f"IF({value} IN ({missing}), NULL, {value})" for name, value in columns.items()}
    columns |= {name: notation.rewrite_in_sql(columns[name]) for name, notation in found.notations.items()}
    columns |= {key: f"CAST({sql.name(key)} AS STRING)" for key in scanner.partition_types(found.names)}
    return sql.select(frame, columns | {FILE: FILE, PROBLEM: _problem(fields, layout)})


def _is_streamed(dialect: Dialect) -> bool:
    """Whether one task must parse the whole file, since it cannot be cut at line ends."""
    return dialect.multiline or charsets.is_wide(dialect.encoding)


def _options(dialect: Dialect) -> dict[str, str]:
    return {
        "sep": dialect.separator.replace("\\", "\\\\"),
        "quote": dialect.quote,
        "escape": dialect.escape,
        "encoding": charsets.java_name(dialect.encoding),
        "multiLine": str(_is_streamed(dialect)),
        "ignoreLeadingWhiteSpace": str(dialect.trims),
        "ignoreTrailingWhiteSpace": str(dialect.trims),
        "maxColumns": str(2 * MAX_COLUMNS),
        "mode": "PERMISSIVE",
        "columnNameOfCorruptRecord": _RAW,
    }


def _holds_anything(fields: Sequence[str], dialect: Dialect) -> str:
    """Naming every field also keeps Spark from pruning columns, after which it would not count them."""
    first = f"btrim({fields[0]}, ' \\t\ufeff')" if _is_streamed(dialect) else f"trim({fields[0]})"
    filler = sql.literal(f"{dialect.separator}{dialect.quote} \t\r\n\ufeff")
    beyond = f"nullif(btrim({_RAW}, {filler}), '')"
    return f"{first} != '' OR coalesce({', '.join([*fields[1:], beyond])}) IS NOT NULL"


def _problem(fields: Sequence[str], layout: Layout) -> str:
    dialect, raw = layout.dialect, f"btrim({_RAW}, '\\r\\n')"
    unquoted, hint = raw, "''"
    if dialect.quote:
        quote = re.escape(dialect.quote)
        unquoted = f"regexp_replace({raw}, {sql.literal(f'{quote}[^{quote}]*({quote}|$)')}, '')"
        odd_quotes = f"size(split({raw}, {sql.literal(quote)})) % 2 = 0"
        hint = f"IF({odd_quotes}, ' and an unpaired quotation mark (see input.multiline and input.quote)', '')"
    count = f"size(split({unquoted}, {sql.literal(re.escape(dialect.separator))}))"
    expected = f"the header has {layout.width}" if layout.header else f"{layout.width} are expected"
    counted = f"{count}, IF({count} = 1, ' field', ' fields')"
    fault = f"'has ', {counted}, ' where {expected}', {hint}, ': '"
    cases = f"WHEN {_RAW} IS NOT NULL THEN concat({fault}, {excerpt(raw)})"
    if not layout.holds_replacement_mark:  # Java decodes each bad byte as U+FFFD
        row = f"concat_ws({sql.literal(dialect.separator)}, {', '.join(fields)})"
        fault = f"'has bytes that are not {dialect.encoding} (see input.encoding): '"
        undecoded = sql.any_of(f"contains({field}, '\ufffd')" for field in fields)
        cases += f" WHEN {undecoded} THEN concat({fault}, {excerpt(row)})"
    return f"CASE {cases} END"


def _without_leading_records(frame: DataFrame, count: int) -> DataFrame:
    """Spark can skip only one line. Rows go by position, since a title may equal a row further down."""
    placed = frame.selectExpr("*", "input_file_block_start() = 0 AS _sparkwide_first_block")
    return placed.mapInArrow(partial(_skip, count=count), frame.schema)


def _skip(batches: Iterator[pa.RecordBatch], count: int) -> Iterator[pa.RecordBatch]:
    skipped: dict[str, int] = {}
    for batch in batches:
        keep = np.ones(len(batch), bool)
        first_block = batch.column(batch.num_columns - 1).to_numpy(zero_copy_only=False)
        files = batch.column(FILE).dictionary_encode()
        for code, file in enumerate(files.dictionary.to_pylist()):
            rows = np.flatnonzero(first_block & (files.indices.to_numpy() == code))
            leading = rows[: count - skipped.get(file, 0)]
            keep[leading] = False
            skipped[file] = skipped.get(file, 0) + len(leading)
        yield batch.filter(keep).remove_column(batch.num_columns - 1)
