"""The encoder as it is stored: each feature with what was fitted for it.

A value becomes a model input in three moves, which Spark and Arrow each implement and a test holds equal:

    raw value ─▶ token ─▶ stored column ─▶ Batch

A token needs nothing fitted: it is the hash of a category's text, a number, an id or a part of a time.
The stored column holds ids local to the feature, or the raw number, with NaN for a missing one.
"""

from typing import Literal

from sparkwide.config import Feature
from sparkwide.config.features import Encoding, Pooling, TimePart
from sparkwide.storage.manifests import Record

PADDING = -1
MISSING_ID, UNKNOWN_ID, FIRST_KNOWN_ID = 0, 1, 2  # of onehot; the other encodings put missing last
SPLIT_HASH_PARTS = 4
LARGEST_NUMBER = 3e38  # stored numbers are float32, and infinities are held to this

CATEGORICAL = ("onehot", "hash", "split_hash")
NUMERICAL = ("numeric", "bucketize")


class Scaling(Record):
    """x ↦ (f(x) − mean) / deviation, where f is the signed logarithm or nothing."""

    log: bool = False
    mean: float = 0.0
    deviation: float = 1.0
    limit: float = 10.0
    flags_missing: bool = False


class FeatureSpec(Record):
    name: str
    stored: str
    """Its column in the encoded Parquet."""
    columns: tuple[str, ...]
    """One input column, or the members of a cross."""
    settings: Feature
    part: TimePart | None = None
    is_bag: bool = False
    width: int = 1
    """Places in a training step."""
    buckets: int = 0
    """Ids for values, once fitted."""
    first_id: int | None = 0
    """The raw id that becomes 0. None until it is fitted."""
    edges: tuple[float, ...] = ()
    scaling: Scaling | None = None

    @property
    def encoding(self) -> Encoding:
        return self.settings.encoding

    @property
    def kind(self) -> Literal["id", "bag", "number", "vector"]:
        """What it stores for a row."""
        return "number" if self.encoding == "numeric" else "bag" if self.is_list else "id"

    @property
    def share(self) -> str | None:
        return self.settings.share

    @property
    def max_length(self) -> int | None:
        return self.settings.max_length

    @property
    def has_vocabulary(self) -> bool:
        return self.encoding == "onehot"

    @property
    def owner(self) -> str:
        """The feature whose ids this one uses."""
        return self.settings.share or self.name

    @property
    def is_cross(self) -> bool:
        return len(self.columns) > 1

    @property
    def is_list(self) -> bool:
        """Whether it is stored as a list of ids."""
        return self.is_bag or self.encoding == "split_hash"

    @property
    def stored_values(self) -> str | None:
        return f"{self.stored}_values" if self.settings.values else None

    @property
    def missing_id(self) -> int:
        return MISSING_ID if self.encoding == "onehot" else self.buckets

    @property
    def size(self) -> int:
        """Table rows."""
        reserved = {"onehot": FIRST_KNOWN_ID, "split_hash": 0, "numeric": 0}.get(self.encoding, 1)
        return self.buckets + reserved

    @property
    def inputs(self) -> int:
        """Columns in a sparse matrix. Ids keep the width that their owner gave them."""
        return {"numeric": 1, "ids": self.buckets}.get(self.encoding, self.size)

    def pooling(self, default: Pooling = "sum") -> Pooling:
        return self.settings.pooling or default
