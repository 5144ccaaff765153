"""The encoder as it is stored: each feature with what was fitted for it.

A value becomes a model input in three moves, which Spark and Arrow each implement and a test holds equal:

    raw value ─▶ token ─▶ stored column ─▶ Batch

A token needs nothing fitted: it is the hash of a category's text, a number, an id or a part of a time.
The stored column holds ids local to the feature, or the raw number, with NaN for a missing one.
"""

from functools import cached_property
from typing import Any, Literal, Self

from sparkwide.artifacts.manifests import Record
from sparkwide.config import Feature
from sparkwide.config.features import Encoding, Pooling, TimePart
from sparkwide.config.rows import Task

PADDING = -1
MISSING_ID, UNKNOWN_ID, FIRST_KNOWN_ID = 0, 1, 2  # of onehot; the other encodings put missing last
SPLIT_HASH_PARTS = 4
LARGEST_NUMBER = 3e38  # stored numbers are float32, and infinities are held to this

CATEGORICAL = ("onehot", "hash", "split_hash")
NUMERICAL = ("numeric", "bucketize")


class Fitted(Record):
    def changed(self, **fields: Any) -> Self:
        """A copy without cached properties, which `model_copy` would carry over."""
        return type(self)(**{key: getattr(self, key) for key in type(self).model_fields} | fields)


class Scaling(Record):
    """x ↦ (f(x) − mean) / deviation, where f is the signed logarithm or nothing."""

    log: bool = False
    mean: float = 0.0
    deviation: float = 1.0
    limit: float = 10.0
    flags_missing: bool = False


class FeatureSpec(Fitted):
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


class Target(Record):
    """The label as the model sees it. The network learns the difference from `prior`."""

    task: Task
    classes: tuple[str, ...] = ()
    prior: tuple[float, ...] = ()
    """The logit, the log-probability of each class, or the mean."""
    deviation: float = 1.0

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def whole_classes(self) -> bool:
        return all(
            name.removeprefix("-").isdecimal() and len(name) < 19 and str(int(name)) == name for name in self.classes
        )


class Encoder(Fitted):
    features: tuple[FeatureSpec, ...]
    target: Target
    derive: dict[str, str]
    types: dict[str, Literal["text", "integer", "number"]]
    """What SQL saw in each column that it used, so that it sees the same when scoring."""
    run: int = 0
    """How many warm starts lie behind this encoder."""

    @cached_property
    def by_name(self) -> dict[str, FeatureSpec]:
        return {feature.name: feature for feature in self.features}

    @cached_property
    def scalars(self) -> tuple[FeatureSpec, ...]:
        return tuple(f for f in self.features if not f.is_list and f.encoding != "numeric")

    @cached_property
    def lists(self) -> tuple[FeatureSpec, ...]:
        return tuple(f for f in self.features if f.is_list)

    @cached_property
    def numbers(self) -> tuple[FeatureSpec, ...]:
        return tuple(f for f in self.features if f.encoding == "numeric")

    @cached_property
    def vocabularies(self) -> tuple[FeatureSpec, ...]:
        return tuple(f for f in self.features if f.encoding == "onehot" and f.owner == f.name)

    @cached_property
    def fixed(self) -> dict[str, str]:
        """Columns known in training only, with their values when scoring."""
        return {f.columns[0]: f.settings.when_scoring for f in self.features if f.settings.when_scoring is not None}

    @cached_property
    def stored_columns(self) -> list[str]:
        return [column for f in self.features for column in (f.stored, f.stored_values) if column]

    @cached_property
    def input_columns(self) -> list[str]:
        """The raw or derived columns that the features read."""
        columns = [column for f in self.features for column in (*f.columns, f.settings.values) if column]
        return [column for column in dict.fromkeys(columns) if not self.time_part(column)]

    @property
    def slots(self) -> int:
        """Values in one row of a training batch."""
        return sum(feature.width for feature in self.features)

    def time_part(self, member: str) -> FeatureSpec | None:
        """The time feature that a cross's member names, if it names one."""
        feature = self.by_name.get(member)
        return feature if feature and feature.part else None

    def with_features(self, changes: dict[str, dict[str, Any]]) -> Self:
        """Applies changes by feature name. What concerns ids passes on to the features that share them."""
        own = {f.name: f.changed(**changes.get(f.name, {})) for f in self.features}
        shared = ("buckets", "first_id", "edges")
        features = (f.changed(**{key: getattr(own[f.owner], key) for key in shared}) for f in own.values())
        return self.changed(features=tuple(features))
