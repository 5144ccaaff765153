"""JSON: an object a line, or one array of objects."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, DataType, DoubleType, StringType, StructField, StructType

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources.formats import content
from sparkwide.sources.formats.rows import PROBLEM
from sparkwide.sources.formats.scan import Scanner, excerpt, union_by_name
from sparkwide.spark import sql
from sparkwide.storage.location import File

_HEAD = 64 << 10
_LINES = {"mode": "PERMISSIVE", "columnNameOfCorruptRecord": PROBLEM, "inferTimestamp": "false"}
# A fault in an array spoils all of it, which must not pass for one bad row.
_DOCUMENTS = _LINES | {"mode": "FAILFAST", "multiLine": "true"}


def read(scanner: Scanner) -> DataFrame:
    kinds = content.for_each(scanner.files, lambda file: _is_document(scanner.source, file))
    groups = defaultdict(list)
    for file, is_document in zip(scanner.files, kinds, strict=True):
        groups[is_document].append(file)
    return union_by_name(
        [_read_alike(scanner, files, _DOCUMENTS if kind else _LINES) for kind, files in groups.items()]
    )


def row_lines(source: Source, file: File) -> Iterator[int]:
    """The line of each row, where there is a row a line."""
    if not _is_document(source, file):
        yield from (number for number, line in enumerate(content.lines(file.location), 1) if line.strip())


def _is_document(source: Source, file: File) -> bool:
    """Whether the file is one value that may span lines."""
    start = content.head(file.location, _HEAD)
    encoding = json.detect_encoding(start)
    text = start.decode(encoding, errors="replace").strip()
    several = False
    with suppress(ValueError, RecursionError):
        several = json.JSONDecoder().raw_decode(text)[1] < len(text)
    is_document = text.startswith("[") and not several if source.multiline is None else source.multiline
    if is_document and several:  # Spark would stop after the first without a word
        raise DataError(f"{file.location} holds several JSON values. Write one a line, or one array of them.")
    if not is_document and not encoding.startswith("utf-8"):
        raise DataError(f"{file.location} is in {encoding}. Save JSON lines as UTF-8.")
    return is_document


def _read_alike(scanner: Scanner, files: Sequence[File], options: Mapping[str, str]) -> DataFrame:
    found = _infer(scanner, files, options)
    fields = [field for field in found if field.name != PROBLEM]
    if not fields and PROBLEM in found.names:
        raise DataError(f"{files[0].location} is not JSON with an object a line, nor one array of objects.")
    rounded = _rounded_columns(scanner, files, options, fields)
    fields = [_as_text(field) if field.name in rounded else field for field in fields]
    frame = scanner.scan(files, "json", options, StructType([*fields, StructField(PROBLEM, StringType())]))
    problem = "CAST(NULL AS STRING)"
    if fields:  # Spark refuses a query that takes nothing from the file but its bad records
        fault = f"IF({sql.name(fields[0].name)} IS NULL, 'is not a JSON object: ', 'is not valid JSON: ')"
        problem = f"concat({fault}, {excerpt(PROBLEM)})"
    return sql.select(frame, {PROBLEM: problem}, keep=True)


def _infer(scanner: Scanner, files: Sequence[File], options: Mapping[str, str]) -> StructType:
    try:
        return scanner.infer(files, "json", options)
    except AnalysisException as error:
        raise DataError(f"Spark cannot read {files[0].location}: {sql.first_sentence(str(error))}") from None
    except (Py4JJavaError, PySparkException) as error:
        if "FAILFAST" not in str(error):
            raise
    if len(files) == 1:
        raise DataError(f"{files[0].location} is not one valid JSON array of objects. Is it cut short?")
    _infer(scanner, files[: len(files) // 2], options)  # Spark does not say which file it was
    return _infer(scanner, files[len(files) // 2 :], options)


def _rounded_columns(
    scanner: Scanner, files: Sequence[File], options: Mapping[str, str], fields: Sequence[StructField]
) -> set[str]:
    """Columns that Spark takes for doubles, though they hold whole numbers too long for one."""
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
