"""Reads JSON files that hold either one object per line or one array of objects."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, IllegalArgumentException, PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, DataType, DoubleType, StringType, StructField, StructType

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources.formats import charsets, content, json_tables
from sparkwide.sources.formats.rows import FILE, PROBLEM, file_among
from sparkwide.sources.formats.scan import Scanner, problem, union_by_name
from sparkwide.spark import sql
from sparkwide.storage.location import File

_HEAD = 64 << 10
_LINES = {"mode": "PERMISSIVE", "columnNameOfCorruptRecord": PROBLEM, "inferTimestamp": "false"}
# A syntax error in an array spoils the whole file, so it must not count as just one bad row.
_DOCUMENTS = _LINES | {"mode": "FAILFAST", "multiLine": "true"}
_JAVA_NAMES = {"cp932": "windows-31j", "cp949": "x-windows-949", "cp950": "x-windows-950", "mac-roman": "MacRoman"}
_REPLACED = "\ufffd"  # Java puts this in place of bytes that it cannot decode.


class _Form(NamedTuple):
    """How a JSON file is written. Files of the same form are read together."""

    is_document: bool
    """Whether the file is one value that may span lines."""
    encoding: str

    @property
    def needs_decoding(self) -> bool:
        """Returns whether Spark must be told the character set. Its parser detects only the Unicode ones itself."""
        return not self.encoding.startswith("utf-")

    @property
    def options(self) -> dict[str, str]:
        options = _DOCUMENTS if self.is_document else _LINES | charsets.spark_line_end(self.encoding)
        if self.needs_decoding:
            return options | {"encoding": _JAVA_NAMES.get(self.encoding, self.encoding), "lineSep": "\n"}
        return options


def read(scanner: Scanner) -> DataFrame:
    groups = scanner.grouped(lambda file: _form_of(scanner.source, file, is_alone=len(scanner.files) == 1))
    return union_by_name([_read_alike(scanner, files, form) for form, files in groups.items()])


def row_lines(source: Source, file: File) -> Iterator[int]:
    """Yields the line number of each row, or nothing if the file is a single JSON document."""
    if not (form := _form_of(source, file)).is_document:
        yield from (n for n, line in enumerate(charsets.lines(file.location, form.encoding), 1) if line.strip())


def _form_of(source: Source, file: File, *, is_alone: bool = False) -> _Form:
    encoding = charsets.of_file(file.location, source.encoding)
    for size in (_HEAD, content.MAX_LINE):  # The larger size is for an object that does not end within the smaller.
        start, first, rest = content.head(file.location, size), None, ""
        text = start.decode(encoding, errors="replace").removeprefix("\ufeff").strip()
        with suppress(ValueError, RecursionError):
            first, end = json.JSONDecoder().raw_decode(text)
            rest = text[end:]
        if not (is_endless := first is None and len(start) == size and text.startswith("{")):
            break
    several = bool(rest)
    if re.match(r"[ \t,]*[{\[]", rest):  # Spark would silently read only the first value of each line.
        raise DataError(f"{file.location} holds several JSON values on one line. Write one a line.")
    if source.multiline is None and not several:
        if is_endless and not re.search(r"[\r\n]\{", text):
            raise json_tables.refusal(file, f"one object of more than {content.MAX_LINE >> 20} MiB")
        if shape := json_tables.shape_of(first, text, is_alone=is_alone and file.location.name.endswith(".json")):
            raise json_tables.refusal(file, shape)
    is_document = text.startswith("[") and not several if source.multiline is None else source.multiline
    if is_document and several:  # Spark would silently stop after the first value.
        raise DataError(f"{file.location} holds several JSON values. Write one a line, or one array of them.")
    return _Form(is_document, encoding)


def _read_alike(scanner: Scanner, files: Sequence[File], form: _Form) -> DataFrame:
    found, options = _infer(scanner, files, form), form.options
    fields = [field for field in found if field.name != PROBLEM]
    if not fields and PROBLEM in found.names:
        charsets.refuse_undecodable(files[0].location, form.encoding)
        raise DataError(f"{files[0].location} is not JSON with an object a line, nor one array of objects.")
    rounded = _rounded_columns(scanner, files, options, fields)
    fields = [_as_text(field) if field.name in rounded else field for field in fields]
    frame = scanner.scan(files, "json", options, StructType([*fields, StructField(PROBLEM, StringType())]))
    if not fields:
        return sql.select(frame, {PROBLEM: "CAST(NULL AS STRING)"}, keep=True)
    # Spark refuses a query that reads only the corrupt-record column, so this reads a data column too.
    fault = f"IF({sql.name(fields[0].name)} IS NULL, 'is not a JSON object', 'is not valid JSON')"
    problems = problem(fault, PROBLEM)
    # Spark fails on undecodable bytes in JSON lines, but not in a document.
    if form.needs_decoding and form.is_document:
        is_damaged = f"to_json({sql.struct(field.name for field in fields)}) RLIKE '{_REPLACED}'"
        problems = f"IF({is_damaged}, {sql.literal(charsets.damage(form.encoding))}, {problems})"
    frame = sql.select(frame, {PROBLEM: problems}, keep=True)
    if PROBLEM in found.names and form.encoding == "utf-8" and not scanner.source.encoding:
        for row in frame.where(f"{PROBLEM} RLIKE '{_REPLACED}'").select(FILE).head(1):
            charsets.refuse_undecodable(file_among(files, row[FILE]).location, form.encoding, may_skip=True)
    return frame


def _infer(scanner: Scanner, files: Sequence[File], form: _Form) -> StructType:
    try:
        return scanner.infer(files, "json", form.options)
    except (AnalysisException, IllegalArgumentException) as error:
        raise DataError(f"Spark cannot read {files[0].location}: {sql.first_sentence(str(error))}") from None
    except (Py4JJavaError, PySparkException) as error:
        if not re.search("FAILFAST|UnmappableCharacterException|MalformedInputException", str(error)):
            raise
    if len(files) == 1:
        charsets.refuse_undecodable(files[0].location, form.encoding)
        raise DataError(f"{files[0].location} is not one valid JSON array of objects. Is it cut short?")
    _infer(scanner, files[: len(files) // 2], form)  # Spark does not say which file failed, so this bisects.
    return _infer(scanner, files[len(files) // 2 :], form)


def _rounded_columns(
    scanner: Scanner, files: Sequence[File], options: Mapping[str, str], fields: Sequence[StructField]
) -> set[str]:
    """Returns the columns that Spark infers as doubles, though they hold whole numbers too long for a double."""
    doubles = [_as_text(field) for field in fields if field.dataType in (DoubleType(), ArrayType(DoubleType()))]
    if not doubles:
        return set()
    long_number = sql.literal(r"(^|\|)-?\d{16,}(\||$)")
    checks = {field.name: f"any(concat_ws('|', {sql.name(field.name)}) RLIKE {long_number})" for field in doubles}
    [found] = sql.select(scanner.scan(files, "json", options, StructType(doubles)), checks).collect()
    return {column for column, is_rounded in found.asDict().items() if is_rounded}


def _as_text(field: StructField) -> StructField:
    kind: DataType = ArrayType(StringType()) if isinstance(field.dataType, ArrayType) else StringType()
    return StructField(field.name, kind)
