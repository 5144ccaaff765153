"""Defines the `[[features]]` blocks, which say how columns become the model's inputs."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator, model_validator

from sparkwide.config.optimizer import Optimizer
from sparkwide.config.section import Count, Many, Positive, Section, Text

Encoding = Literal["onehot", "hash", "split_hash", "ids", "bucketize", "numeric", "time", "vector", "target"]
TimePart = Literal["minute", "hour", "dayofweek", "day", "week", "month", "quarter", "dayofyear"]
Pooling = Literal["sum", "mean", "concat"]

MAX_TABLE_ROWS = 2_000_000_000  # Table rows are numbered with 32-bit integers.
MAX_BAG_WIDTH = 10_000

Rows = Annotated[int, Field(gt=0, le=MAX_TABLE_ROWS)]

_BAG_KEYS = ("separator", "max_length", "padding", "values")
_TABLE_KEYS = ("share", "embedding_dim", "pooling", "optimizer")
_AMOUNT_KEYS = ("symbols", "decimal")
_PRETRAINED_KEYS = ("pretrained", "frozen")
MODEL_KEYS = {"use", "embedding_dim", "pooling", "optimizer", *_PRETRAINED_KEYS}
"""The keys of a feature that shape the model and leave the encoded rows as they are."""
_OWN_KEYS = {
    "onehot": (
        "min_count",
        "max_size",
        "vocabulary",
        "forget_after",
        "normalize",
        *_BAG_KEYS,
        *_TABLE_KEYS,
        *_PRETRAINED_KEYS,
    ),
    "hash": ("buckets", "normalize", *_BAG_KEYS, *_TABLE_KEYS, *_PRETRAINED_KEYS),
    "split_hash": ("buckets", "distinct", "normalize", *_TABLE_KEYS),
    "ids": ("buckets", "first_id", *_BAG_KEYS, *_TABLE_KEYS, *_PRETRAINED_KEYS),
    "bucketize": ("buckets", "edges", *_AMOUNT_KEYS, *_TABLE_KEYS),
    "numeric": ("transform", *_AMOUNT_KEYS),
    "time": ("parts", "timezone", "time_format", "unit", "embedding_dim", "optimizer"),
    "vector": ("length", "transform", "separator"),
    "target": ("smoothing", "half_life", "max_size", "normalize"),
}


class Feature(Section):
    """Each block applies one encoding, to each of its `columns` or to each `cross`.

    A job with no block gets those that `sparkwide init` would write.
    """

    columns: Many[str] = ()
    """The names or glob patterns of the columns to encode. An array column becomes a bag (a list of items)."""
    cross: Many[str] | tuple[tuple[str, ...], ...] = ()
    """Columns, or time features such as `ts.hour`, whose combined values are encoded as one categorical feature.

    A list of such lists makes a feature of each.
    """
    name: str | None = None
    """The feature's name, for a block that makes a single feature.

    The default is the column's name, or `column:encoding` if another feature has that name.
    """
    encoding: Encoding = "hash"
    """How the values are turned into ids or numbers for the model."""
    use: Literal["wide", "deep", "both"] = "both"
    """Whether the feature goes to the wide part of the model, the deep part, or both."""
    buckets: Rows | None = None
    """The number of ids that values are mapped to. By default it is chosen from the data.

    For `bucketize`, the default is at most 32, which warm starts may raise to 64 as the edges follow the data.
    """
    distinct: Count | None = None
    """For `split_hash`, the number n of distinct values, which gives max(32, 4·ceil(√n)) buckets.

    By default the values are counted.
    """
    min_count: Count = 1
    """For `onehot`, values that occur fewer times than this in training share the id for unknown values."""
    max_size: Rows | None = None
    """For `onehot` and `target`, keep only this many of the most frequent values.

    The default is ten million for `onehot`, and a million for `target`. A warm start that finds no room for today's
    values evicts values that today's rows lack.
    """
    vocabulary: Many[Text] = ()
    """For `onehot`, the values that get an id. By default they are collected from the training split."""
    forget_after: Count | None = None
    """For `onehot`, a warm start drops from the vocabulary the values that this many runs in a row have not seen."""
    normalize: bool = False
    """For categories, ignore letter case, extra spaces and Unicode forms, so that `Oslo` and `oslo ` are equal."""
    first_id: Literal[0, 1] | None = None
    """For `ids`, the lowest id in the data. The default is 0, or 1 for LibSVM files that never use index 0."""
    edges: Many[float] = ()
    """For `bucketize`, the value at which each bucket after the first starts. By default quantiles are used."""
    transform: Literal["auto", "log", "standard", "none"] = "auto"
    """For `numeric` and `vector`, how the numbers are scaled.

    `standard` standardizes them, `log` takes a signed logarithm first, and `none` does neither. `auto` chooses `log`
    for heavy-tailed numbers and `standard` for others.
    """
    symbols: Many[Annotated[str, Field(min_length=1)]] = ()
    """For numbers written as text, symbols that may stand before or after them, such as `$`, `%` or `kg`."""
    decimal: Literal[".", ","] | None = None
    """For numbers written as text, the decimal mark. The other mark may then group thousands.

    If `symbols` is set, the default is ".".
    """
    length: Annotated[int, Field(gt=0, le=MAX_BAG_WIDTH)] | None = None
    """For `vector`, how many numbers each vector holds. By default it is taken from the data.

    A row whose vector has another length is a bad row.
    """
    smoothing: Positive = 3.0
    """For `target`, each value's mean label is computed as if it had this many more rows with the overall mean."""
    half_life: Positive | None = None
    """For `target` with a split by time, the number of days after which a row counts half in the statistics.

    If `split.column` holds numbers, the half-life is in their unit. It is still read as days if those numbers are times
    since 1970 and so short a half-life would forget all rows.
    """
    parts: Many[TimePart] = ("hour", "dayofweek")
    """For `time`, the parts of the time to use. Each becomes a feature named `column.part`."""
    timezone: str = "UTC"
    """For `time`, the time zone that times are converted to. A time without a UTC offset is not converted."""
    time_format: str | None = None
    """For `time`, the format of times that are not ISO 8601 text. It may use %Y %y %m %b %d %H %I %p %M %S."""
    unit: Literal["s", "ms", "us", "spreadsheet"] | None = None
    """For `time`, the unit of a column of numbers.

    `s`, `ms` and `us` count seconds, milliseconds and microseconds since 1970. `spreadsheet` counts days as
    spreadsheets do.
    """
    separator: Annotated[str, Field(min_length=1)] | None = None
    """The text at which each value is split into a list of items."""
    max_length: Annotated[int, Field(gt=0, le=MAX_BAG_WIDTH)] | None = None
    """Keep only the last this many items of each list. By default the longest list sets the length."""
    padding: Text | None = None
    """A value that only pads a list, and is ignored. For `ids`, -1 is always padding."""
    values: str | None = None
    """An array column of weights, with one weight for each item in the feature's list."""
    share: str | None = None
    """The name of another feature whose ids and embeddings this feature uses.

    The network `din` treats a list that does so as a history, and attends to it with the other feature as the target.
    """
    embedding_dim: Count | None = None
    """The width of this feature's embeddings. The default is `model.embedding_dim`."""
    pooling: Pooling | None = None
    """How the embeddings of a list's items are combined. `concat` makes each position a separate field.

    The default is `sum`, or `mean` for the histories of the network `din`.
    """
    optimizer: Optimizer | None = None
    """The optimizer of this feature's embeddings. The default is `[optimizer.embeddings]`."""
    pretrained: str | None = None
    """The path of Parquet data from which the embeddings start, with a column of values and a column of vectors.

    Set `embedding_dim` to the length of those vectors.
    """
    frozen: bool = False
    """Keep the `pretrained` embeddings as they are, and do not train them."""
    when_scoring: Text | None = None
    """The fixed value that the column takes outside the training split, in validation, testing and scoring.

    This is for a column that is known only in training, such as an ad's position.
    """

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone. Use a name such as Europe/Berlin") from None

    @field_validator("edges")
    @classmethod
    def _ascending(cls, edges: tuple[float, ...]) -> Any:
        if list(edges) != sorted(set(edges)):
            raise ValueError("must ascend, with no repeats")
        return edges

    @model_validator(mode="after")
    def _keys_fit_the_encoding(self) -> Self:
        if bool(self.columns) == bool(self.cross):
            raise ValueError("give either columns or cross")
        others = {key for keys in _OWN_KEYS.values() for key in keys} - set(_OWN_KEYS[self.encoding])
        if foreign := self.differing(*sorted(others)):
            raise ValueError(f'{foreign[0]} does not apply to encoding = "{self.encoding}"')
        if len(self.crosses) > 1 and self.name:
            raise ValueError("name is for one feature, but there are several crosses. Remove name")
        is_categorical = self.encoding in ("hash", "onehot", "split_hash", "target")
        if self.cross and not (is_categorical and min(map(len, self.crosses)) > 1):
            raise ValueError("a cross takes two or more columns, and the encoding hash, onehot, split_hash or target")
        if self.frozen and not self.pretrained:
            raise ValueError("frozen needs pretrained beside it")
        if self.cross and (keys := self.differing(*_BAG_KEYS, "when_scoring", "pretrained")):
            raise ValueError(f"{keys[0]} does not apply to a cross")
        owned = ("buckets", "distinct", "min_count", "max_size", "vocabulary", "forget_after", "edges")
        if self.share and (keys := self.differing(*owned, "first_id", "embedding_dim", "optimizer", "pretrained")):
            raise ValueError(f"{keys[0]} belongs on {self.share!r}, whose ids this feature shares")
        if self.encoding == "split_hash" and self.buckets and self.buckets % 4:
            raise ValueError(f"split_hash needs a multiple of 4 for buckets, not {self.buckets}")
        return self

    @property
    def crosses(self) -> tuple[tuple[str, ...], ...]:
        """The members of each of the block's crosses."""
        members = tuple(x for x in self.cross if isinstance(x, str))
        return (members,) if members else tuple(x for x in self.cross if isinstance(x, tuple))

    def one_by_one(self) -> list[Self]:
        """Returns the block with one cross each time, or as it is if it has none."""
        return [self.model_copy(update={"cross": members}) for members in self.crosses] or [self]

    def for_encoding(self) -> dict[str, Any]:
        """Returns, as JSON values, the keys that differ from their defaults and decide how each column is encoded."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"columns", *MODEL_KEYS})
