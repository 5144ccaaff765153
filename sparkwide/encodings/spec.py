"""What every encoding provides. A value becomes a model input in two moves:

    raw value ─token()─▶ token ─encode()─▶ stored column

A token needs nothing fitted: it is a category's text or hash, a number, an id, or a part of a time. The stored column
holds ids local to the feature, or the raw number. Bags are handled here, so an encoding sees only single values.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Feature
from sparkwide.config.features import MAX_BAG_WIDTH
from sparkwide.encodings.graph import INT32, Graph, Token
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.storage.manifests import Record
from sparkwide.tasks.target import Link
from sparkwide.values import lists
from sparkwide.values.column import Column, Columns

PADDING = -1
HEAVY_WEIGHT = 100
LARGEST_NUMBER = 3e38  # stored numbers are float32, and infinities are held to this

Kind = Literal["id", "bag", "number", "vector"]
Need = Literal["distinct", "exact distinct", "sample", "span", "vocabulary", "label totals"]
Arrays = Mapping[str, pa.Array]
Meaning = str | tuple[float, float]
"""What an id stands for: a value, or a range that includes its start."""


class LabelSums(NamedTuple):
    by_label: list[tuple[Link, np.ndarray]]
    """Each label's weight, and then its weighted sums."""
    until: float | None
    """Under a split by time, the last training row's moment."""


class Evidence(Protocol):
    """What the training rows' tokens show. Each method serves the features whose `needs` names it."""

    def distinct(self, feature: "FeatureSpec") -> int:
        """How many there are, with those of the features that share its ids. Within a few percent, or exact."""

    def sample(self, feature: "FeatureSpec") -> np.ndarray:
        """A bounded, uniform sample."""

    def span(self, feature: "FeatureSpec") -> tuple[int, int]:
        """The least and the greatest, in all splits."""

    def vocabulary(self, feature: "FeatureSpec") -> int:
        """Writes its vocabulary, and gives its size."""

    def label_totals(self, feature: "FeatureSpec") -> "LabelSums":
        """Writes the labels' sums for each of its values, and gives those over all rows."""


class FeatureSpec(Record):
    """One feature: its settings and what was fitted for it. A field named as a key of `[[features]]` gets its value."""

    FITTED: ClassVar[tuple[str, ...]] = ("buckets",)
    """The fields that give ids their meaning, and so pass to a feature that shares them and to a warm start."""
    TOKEN: ClassVar[Token] = "id"
    """What the client of a portable model passes."""
    TAKES_BAGS: ClassVar[bool] = False
    TAKES_VECTORS: ClassVar[bool] = False
    FEEDS_NETWORK: ClassVar[bool] = True
    READS_NUMBERS: ClassVar[bool] = False
    IN_CROSSES: ClassVar[bool] = False
    """Whether a cross may name the feature, to have its tokens as a member."""
    is_hashed: ClassVar[bool] = False
    has_vocabulary: ClassVar[bool] = False
    has_sums: ClassVar[bool] = False
    unknown_id: ClassVar[int | None] = None

    encoding: str
    name: str
    stored: str = ""
    """Its column in the encoded Parquet."""
    columns: tuple[str, ...]
    """One input column, or the members of a cross."""
    given: dict[str, Any]
    """The keys that the job set, by which a warm start tells what has changed."""
    share: str | None = None
    when_scoring: str | None = None
    buckets: int = 0
    """Ids for values."""
    is_bag: bool = False
    width: int = 1
    """The longest bag, or a vector's length."""
    separator: str | None = None
    max_length: int | None = None
    padding: str | None = None
    values: str | None = None
    log_values: bool = False
    """Whether the network takes the signed logarithm of the items' weights."""
    largest_value: float = LARGEST_NUMBER
    """The network holds the items' weights within this distance from zero."""

    @classmethod
    def of(cls, block: Feature, **identity: Any) -> list[Self]:
        """The features that a block makes of one column or cross, with the sizes that the job itself gives."""
        keys = block.model_dump(include=set(cls.model_fields), exclude_none=True)
        return [cls(**keys | identity, given=block.for_encoding())]

    @abstractmethod
    def token(self, column: Column) -> pa.Array:
        """Null for a missing value."""

    def ids(self, tokens: pa.Array, vocabularies: Vocabularies) -> np.ndarray:
        """Anything will do where a token is missing."""
        return (tokens.fill_null(0) if tokens.null_count else tokens).to_numpy()

    @property
    def needs(self) -> Need | None:
        """What it must learn from the training rows before it can encode them."""
        return None

    def spanned(self, tokens: pa.Array) -> pa.Array:
        """The whole numbers whose span it needs."""
        return tokens.flatten() if self.is_bag else tokens

    def fit(self, evidence: Evidence) -> Self:
        return self

    def with_values_scaled_to(self, sample: np.ndarray) -> Self:
        """Weights of any size would keep a bag from learning, and one wild weight would overflow the network."""
        is_heavy = len(sample) > 0 and np.quantile(np.abs(sample), 0.999) > HEAVY_WEIGHT
        return self.changed(log_values=bool(is_heavy), largest_value=HEAVY_WEIGHT)

    def as_history(self, described: Collection[str], max_length: int) -> Self:
        """Limits a feature that reads the history of one of these columns to the newest events."""
        if self.is_bag and self.columns[0].lower() in {f"{column}_history".lower() for column in described}:
            return self.changed(max_length=min(self.max_length or max_length, max_length))
        return self

    def with_declared_ids(self, size: int, *, may_start_at_1: bool) -> Self:
        """Takes up what the files themselves say about the ids in its column."""
        return self

    def continuing(self, earlier: Self) -> Self:
        return self.changed(**{key: getattr(earlier, key) for key in self.FITTED})

    def meanings(self, ids: Collection[int], vocabularies: Vocabularies) -> Mapping[int, Meaning]:
        """Of those ids that have one. A hash has none."""
        return {}

    def spelled(self, token: str) -> str:
        """A token as people write it."""
        return token

    @property
    def kind(self) -> Kind:
        """What it stores for a row."""
        return "bag" if self.is_bag else "id"

    @property
    def missing_id(self) -> int:
        return self.buckets

    @property
    def size(self) -> int:
        """Table rows."""
        return self.buckets + 1

    @property
    def inputs(self) -> int:
        """Columns in a sparse matrix."""
        return self.size

    @property
    def owner(self) -> str:
        """The feature whose ids this one uses."""
        return self.share or self.name

    @property
    def is_cross(self) -> bool:
        return len(self.columns) > 1

    @property
    def is_list(self) -> bool:
        return self.kind == "bag"

    @property
    def has_ids(self) -> bool:
        return self.kind in ("id", "bag")

    @property
    def stored_values(self) -> str | None:
        return f"{self.stored}_values" if self.values else None

    @property
    def cut(self) -> str:
        """Among the tokens: whether a bag was longer than `max_length`."""
        return f"{self.stored}_cut"

    def source(self, columns: Columns) -> Column:
        return columns[self.columns[0]]

    def tokens(self, columns: Columns) -> dict[str, pa.Array]:
        """By stored name."""
        column = self.source(columns)
        if not self.is_bag:
            return {self.stored: self.token(column)}
        bags = column.bags(self.separator)
        lengths = lists.lengths_of(bags)
        found = {self.stored: lists.lists_of(lengths, self.token(self.items(column, bags)))}
        if self.values and self.stored_values:
            found[self.stored_values] = self._item_weights(columns[self.values], lengths)
        if self.max_length:
            found = {name: lists.last_items(bags, self.max_length) for name, bags in found.items()}
            return found | {self.cut: pa.array(lengths > self.max_length)}
        if columns.fitting:
            rule = f"which may have {MAX_BAG_WIDTH:,} items, unless max_length says how many to keep"
            column.flag(lengths > MAX_BAG_WIDTH, rule, counted(lengths))
        return found

    def items(self, column: Column, bags: pa.Array) -> Column:
        """With padding as null."""
        items = column.items(bags)
        if self.padding is None:
            return items
        is_padding = pc.equal(items.texts(), items.spelling.plain_texts(pa.array([self.padding]))[0])
        return items.holding(pc.if_else(is_padding, None, items.values))

    def encode(self, tokens: Arrays, vocabularies: Vocabularies) -> pa.Array:
        """The stored column."""

        def ids(tokens: pa.Array, missing: int) -> pa.Array:
            found = self.ids(tokens, vocabularies).astype(np.int32)
            if tokens.null_count:
                found[tokens.is_null().to_numpy(zero_copy_only=False)] = missing
            return pa.array(found)

        own = tokens[self.stored]
        return lists.map_items(own, lambda items: ids(items, PADDING)) if self.is_bag else ids(own, self.missing_id)

    def portable(self, graph: Graph, token: str, vocabularies: Vocabularies) -> str:
        """`encode`, as nodes of a portable model. A single id is [rows], and all else [rows, width]."""
        missing = graph("IsNaN", token) if self.TOKEN == "number" else graph("Equal", token, -(self.TOKEN == "id"))
        ids = graph("Cast", self.portable_ids(graph, token, vocabularies), to=INT32)
        return graph("Where", missing, np.int32(PADDING if self.is_bag else self.missing_id), ids)

    def portable_ids(self, graph: Graph, token: str, vocabularies: Vocabularies) -> str:
        return token

    def _item_weights(self, column: Column, lengths: np.ndarray) -> pa.Array:
        items = column.items(bags := column.bags())
        uneven = lists.lengths_of(bags) != lengths
        column.flag(uneven, f"which must have one number for each item of {self.columns[0]!r}")
        weights = items.numbers().to_numpy(zero_copy_only=False)
        items.flag(invalid := ~(np.abs(weights) <= LARGEST_NUMBER), "which must hold finite numbers")
        even = np.zeros(lengths.sum(), np.float32)
        even[np.repeat(~uneven, lengths)] = np.where(invalid, 0, weights)[~uneven[items.rows]]
        return lists.lists_of(lengths, pa.array(even))


def counted(lengths: np.ndarray) -> pa.Array:
    """Stands for long bags in a message."""
    return pc.binary_join_element_wise(pa.array(lengths).cast(pa.string()), "items", " ")
