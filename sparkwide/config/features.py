"""How columns become the model's inputs."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator, model_validator

from sparkwide.config.optimizer import Optimizer
from sparkwide.config.section import Count, Many, Positive, Section, Text

Encoding = Literal["onehot", "hash", "split_hash", "ids", "bucketize", "numeric", "time", "vector", "target"]
TimePart = Literal["minute", "hour", "dayofweek", "day", "week", "month", "quarter", "dayofyear"]
Pooling = Literal["sum", "mean", "concat"]

MAX_TABLE_ROWS = 2_000_000_000  # rows are numbered in 32 bits
MAX_BAG_WIDTH = 10_000

Rows = Annotated[int, Field(gt=0, le=MAX_TABLE_ROWS)]

_BAG_KEYS = ("separator", "max_length", "padding", "values")
_TABLE_KEYS = ("share", "embedding_dim", "pooling", "optimizer")
_AMOUNT_KEYS = ("symbols", "decimal")
_PRETRAINED_KEYS = ("pretrained", "frozen")
MODEL_KEYS = {"use", "embedding_dim", "pooling", "optimizer", *_PRETRAINED_KEYS}
"""They shape the model, and leave the encoded rows as they are."""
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
    """One encoding, applied to each of `columns` or to one `cross`."""

    columns: Many[str] = ()
    """Names or globs. An array column is a bag."""
    cross: Many[str] = ()
    """Columns, or time features such as `ts.hour`, whose combination is one category."""
    name: str | None = None
    """For a single feature. The column's name if absent, or `column:encoding` where that is taken."""
    encoding: Encoding = "hash"
    """How values become ids or numbers."""
    use: Literal["wide", "deep", "both"] = "both"
    """Which part of the model sees the feature."""
    buckets: Rows | None = None
    """The number of ids. Sized from the data if absent; 32 at most for `bucketize`."""
    distinct: Count | None = None
    """`split_hash`: the number of distinct values n, for a width of max(32, 4·ceil(√n)). Counted if absent."""
    min_count: Count = 1
    """`onehot`: rarer values are unknown."""
    max_size: Rows | None = None
    """`onehot`, `target`: keep only this many of the most frequent values. For `target`, a million if absent."""
    vocabulary: Many[Text] = ()
    """`onehot`: the values, in place of fitting them."""
    forget_after: Count | None = None
    """`onehot`: a warm start drops the values that this many runs in a row have not seen."""
    normalize: bool = False
    """Categories: ignore letter case, extra spaces and Unicode forms, so that `Oslo` and `oslo ` are one."""
    first_id: Literal[0, 1] | None = None
    """`ids`: the lowest id. If absent 0, except in LibSVM files that never use index 0."""
    edges: Many[float] = ()
    """`bucketize`: where each bucket but the first starts. Quantiles if absent."""
    transform: Literal["auto", "log", "standard", "none"] = "auto"
    """`numeric`, `vector`: standardize, after a signed logarithm or not. `auto` takes the logarithm of heavy tails."""
    symbols: Many[Annotated[str, Field(min_length=1)]] = ()
    """Numbers: what may stand before or after one that is written as text, such as `$`, `%` or `kg`."""
    decimal: Literal[".", ","] | None = None
    """Numbers: the decimal mark of such text. The other mark may group thousands. With `symbols`, "." if absent."""
    length: Annotated[int, Field(gt=0, le=MAX_BAG_WIDTH)] | None = None
    """`vector`: how many numbers each has, so that any other makes a bad row. Taken from the data if absent."""
    smoothing: Positive = 3.0
    """`target`: each value's mean is taken with this many more rows of the overall mean."""
    half_life: Positive | None = None
    """`target`: a row counts half after this many days. If the split's column holds numbers, this is in their unit,
    unless they are times since 1970 and it would leave nothing remembered."""
    parts: Many[TimePart] = ("hour", "dayofweek")
    """`time`: each becomes a feature named `column.part`."""
    timezone: str = "UTC"
    """`time`: the zone in which instants are read. A time without an offset is taken as it stands."""
    time_format: str | None = None
    """`time`: the layout of text that is not ISO 8601, in %Y %y %m %b %d %H %I %p %M %S."""
    unit: Literal["s", "ms", "us", "spreadsheet"] | None = None
    """`time`: the column counts these since 1970, or days as a spreadsheet does."""
    separator: Annotated[str, Field(min_length=1)] | None = None
    """Splits text into a bag."""
    max_length: Annotated[int, Field(gt=0, le=MAX_BAG_WIDTH)] | None = None
    """Keep a bag's last items. The longest bag sets the width if absent."""
    padding: Text | None = None
    """A value that marks an empty place in a bag. For `ids`, -1 always does."""
    values: str | None = None
    """An array column of weights, one for each item of the bag."""
    share: str | None = None
    """Use the ids and embeddings of this feature. DIN attends to such a bag with that feature as target."""
    embedding_dim: Count | None = None
    """In place of the model's."""
    pooling: Pooling | None = None
    """How a bag's embeddings combine; `concat` makes each place a field. `sum` if absent; DIN's histories, `mean`."""
    optimizer: Optimizer | None = None
    """For this feature's embeddings, in place of `[optimizer.embeddings]`."""
    pretrained: str | None = None
    """Parquet with a column of values and one of vectors, from which the embeddings start. Set `embedding_dim` too."""
    frozen: bool = False
    """Keep the `pretrained` embeddings as they are."""
    when_scoring: Text | None = None
    """For a column known in training only, such as an ad's position: its value outside the training split."""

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
        if self.cross and (len(self.cross) < 2 or self.encoding not in ("hash", "onehot", "split_hash", "target")):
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

    def for_encoding(self) -> dict[str, Any]:
        """As JSON, the keys that are set and that decide how each of its columns is encoded."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"columns", *MODEL_KEYS})
