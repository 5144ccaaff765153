"""Where rows come from."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from sparkwide.config.section import Count, Many, Section, Text, Whole

Format = Literal["csv", "parquet", "orc", "json", "libsvm", "tfrecord", "paddle", "hugectr", "delta", "iceberg"]
Character = Annotated[str, Field(max_length=1)]

_ORIGIN = {"path", "table", "sql", "version"}


class Source(Section):
    """The rows to read. Give one of `path`, `table` and `sql`."""

    path: Many[str] = ()
    """A file, folder, glob or URI, or a list of them."""
    table: str | None = None
    """A table in Spark's catalog."""
    sql: str | None = None
    """A Spark SQL query."""
    version: Whole | None = None
    """The Delta version or Iceberg snapshot. The newest if absent."""
    format: Format | None = None
    """By extension if absent. With `delta` or `iceberg`, `path` is a table's folder."""
    columns: Many[str] = ()
    """Names, for a file with no header."""
    where: str | None = None
    """A Spark SQL condition. Only the rows that meet it count as read."""
    keys: Many[str] = ()
    """Columns carried unchanged into the predictions."""
    max_bad_rows: Whole = 0
    """Up to this many bad rows are counted and saved aside. One more stops the job."""
    types: dict[str, Literal["text", "integer", "number"]] = Field(default_factory=dict)
    """What `where` and `[derive]` see in a text column. Judged from its first rows if absent."""
    delimiter: Annotated[str, Field(min_length=1)] | None = None
    """CSV: what separates fields. Detected if absent."""
    header: bool | None = None
    """CSV: whether the first row names the columns. Detected if absent."""
    skip_rows: Whole | None = None
    """CSV: lines above the header, such as a title. Detected if absent."""
    quote: Character = '"'
    """CSV: the quotation mark, or "" for none."""
    escape: Character | None = None
    """CSV: what stands before a quotation mark inside a field. Detected if absent."""
    multiline: bool | None = None
    """CSV and JSON: whether a row may span lines. Such a file is read by one task. Detected if absent."""
    encoding: str | None = None
    """The character set of text with no byte-order mark, such as windows-1252 or gbk. It must be UTF-8 if absent."""
    decimal: Literal[".", ","] | None = None
    """CSV: the decimal mark. Detected if absent."""
    missing: Many[Text] = ()
    """Texts or numbers that mean a missing value in any column. In CSV, the empty field and `\\N` always do."""

    @field_validator("encoding")
    @classmethod
    def _known_character_set(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")  # Python also has codecs, such as hex, that are not for text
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
        """Whether the rows are those of the files at `path`, with no table's log to say which count."""
        return bool(self.path) and self.format not in ("delta", "iceberg")

    @property
    def origin(self) -> str:
        """Names the source in messages; empty where the rows come as a DataFrame."""
        return ", ".join(self.path) or self.table or self.sql or ""

    def read_like(self, model: "Source", *, with_filter: bool) -> "Source":
        """This source, with whatever it leaves unsaid taken from `model`."""
        unsaid = set(type(self).model_fields) - self.model_fields_set - _ORIGIN
        if not with_filter:
            unsaid.discard("where")
        return self.model_copy(update={key: getattr(model, key) for key in unsaid & model.model_fields_set})


class History(Section):
    """Turns an event log into rows that each carry the same user's strictly earlier events."""

    user: str
    """The column that says whose event it is."""
    item: str
    """The column of items. Its history arrives as `<item>_history`, oldest first."""
    time: str
    """The column that orders events."""
    attributes: Many[str] = ()
    """Columns that describe the item, such as its category. Each gets a `<column>_history` too."""
    max_length: Count = 50
    """How many of the newest earlier events to keep."""
    min_length: Whole = 0
    """Events with fewer earlier ones make no row."""
    negatives: Whole = 0
    """Rows to add for each event, each with a random other item. The label column is then made: 1 or 0."""
