"""Defines the sections that say where rows come from."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from sparkwide.config.section import Many, Section, Text, Whole

Format = Literal["csv", "parquet", "orc", "json", "libsvm", "tfrecord", "paddle", "hugectr", "delta", "iceberg"]
Character = Annotated[str, Field(max_length=1)]

_ORIGIN = {"path", "table", "sql", "version"}


class Source(Section):
    """This section says which rows to read. Give one of `path`, `table` and `sql`."""

    path: Many[str] = ()
    """The file, folder, glob or URI to read, or a list of them."""
    table: str | None = None
    """A table in Spark's catalog to read."""
    sql: str | None = None
    """A Spark SQL query whose result is read."""
    version: Whole | None = None
    """The Delta version or Iceberg snapshot to read. The default is the newest."""
    format: Format | None = None
    """The format of the files. By default it is detected from their extension or content.

    With `delta` or `iceberg`, `path` is a table's folder.
    """
    columns: Many[str] = ()
    """The column names, for a file with no header."""
    where: str | None = None
    """A Spark SQL condition. Only the rows that meet it count as read."""
    keys: Many[str] = ()
    """Columns that are copied unchanged into the predictions, so that you can match those with your rows."""
    time: str | None = None
    """The column that says when each row happened, as times or numbers.

    Rows whose time is implausibly far from the others are set aside and counted.
    """
    max_bad_rows: Whole = 0
    """How many bad (unreadable or invalid) rows are counted and set aside. One more than this stops the job."""
    types: dict[str, Literal["text", "integer", "number"]] = Field(default_factory=dict)
    """The type that each named text column has in `where` and `[derive]`.

    By default it is inferred from the column's first rows.
    """
    delimiter: Annotated[str, Field(min_length=1)] | None = None
    """For CSV, the text that separates fields. By default it is detected."""
    header: bool | None = None
    """For CSV, whether the first row names the columns. By default this is detected."""
    skip_rows: Whole | None = None
    """For CSV, the number of lines to skip above the header, such as a title. By default it is detected."""
    quote: Character = '"'
    """For CSV, the character that quotes a field, or "" if fields are never quoted."""
    escape: Character | None = None
    """For CSV, the character that escapes a quotation mark inside a field. By default it is detected."""
    multiline: bool | None = None
    """For CSV and JSON, whether a row may span several lines. By default this is detected.

    Such a file is read by a single Spark task.
    """
    encoding: str | None = None
    """The character set of text files that have no byte-order mark, such as windows-1252 or gbk.

    Without this key, such files must be UTF-8.
    """
    decimal: Literal[".", ","] | None = None
    """For CSV, the decimal mark of numbers. By default it is detected."""
    missing: Many[Text] = ()
    """Texts or numbers that mean a missing value in any column. In CSV, the empty field and `\\N` always do."""

    @field_validator("encoding")
    @classmethod
    def _known_character_set(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")  # This refuses codecs that are not for text, such as hex.
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is not a character set. Try utf-8, windows-1252 or gbk") from None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if len(origins := self.differing("path", "table", "sql")) > 1:
            raise ValueError(f"give only one of {' and '.join(origins)}")
        if self.version is not None and (self.is_files or not (self.table or self.path)):
            raise ValueError('version applies to a table, or to a path with format = "delta" or "iceberg"')
        if len(self.path) > 1 and not self.is_files:
            raise ValueError(f"a {self.format} table has one path. Choose its partitions with where")
        return self

    @property
    def is_files(self) -> bool:
        """Whether the rows come straight from the files at `path`, and not from a table or a query."""
        return bool(self.path) and self.format not in ("delta", "iceberg")

    @property
    def origin(self) -> str:
        """The source's name in messages. It is empty if the rows come from a DataFrame."""
        return ", ".join(self.path) or self.table or self.sql or ""

    def read_like(self, model: "Source", *, with_filter: bool) -> "Source":
        """Returns this source with the keys that it leaves out taken from `model`.

        The path, table, query and version are never taken, and `where` is taken only if `with_filter` is true.
        """
        unsaid = set(type(self).model_fields) - self.model_fields_set - _ORIGIN
        if not with_filter:
            unsaid.discard("where")
        return self.model_copy(update={key: getattr(model, key) for key in unsaid & model.model_fields_set})
