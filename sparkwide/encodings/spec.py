"""Defines the contract that every encoding fulfils. A value becomes a model input in two steps.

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
LARGEST_NUMBER = 3e38  # Stored numbers are float32, so infinities are clipped to this value.

Kind = Literal["id", "bag", "number", "vector"]
Need = Literal["distinct", "exact distinct", "sample", "span", "vocabulary", "label totals"]
Arrays = Mapping[str, pa.Array]
Meaning = str | tuple[float, float]
"""What an id stands for: a value, or a range that includes its start but not its end."""


class LabelSums(NamedTuple):
    """The sums of the labels over all training rows, from which target statistics take their priors."""

    by_label: list[tuple[Link, np.ndarray]]
    """For each label, its link function and an array of its total weight followed by its weighted sums."""
    until: float | None
    """The time of the last training row if the split is by time, and otherwise None."""


class Evidence(Protocol):
    """Answers questions about the training rows' tokens. Each method serves the features whose `needs` names it."""

    def distinct(self, feature: "FeatureSpec") -> int:
        """Returns the number of distinct tokens, counting those of the features that share this feature's ids.

        The count is exact if the feature needs "exact distinct", and otherwise within a few percent.
        """

    def sample(self, feature: "FeatureSpec") -> np.ndarray:
        """Returns a uniform sample of the feature's tokens, of bounded size."""

    def span(self, feature: "FeatureSpec") -> tuple[int, int]:
        """Returns the least and the greatest of the feature's `spanned` numbers, over all splits."""

    def vocabulary(self, feature: "FeatureSpec") -> int:
        """Writes the feature's vocabulary and returns its size."""

    def label_totals(self, feature: "FeatureSpec") -> "LabelSums":
        """Writes the labels' sums for each value of the feature, and returns their sums over all rows."""


class FeatureSpec(Record):
    """Holds one feature's settings and fitted state, and turns its raw values into a stored column.

    Each encoding is a subclass. A field gets the value of the `[[features]]` key that has its name. The feature's
    `kind` says what the stored column holds:

        "id"      int32    [rows]           One id for each row, with `missing_id` for a missing value.
        "bag"     int32    [rows, ≤ width]  A list of ids for each row, with PADDING for a missing item.
        "number"  float32  [rows]           The unscaled number, with NaN for a missing value.
        "vector"  float32  [rows, width]    The unscaled numbers, with NaN for missing values.

    Ids run from 0 to `size` − 1. If a bag's items have weights, a second column holds them as float32 in the same
    shape. A subclass must define `token`. It also defines `ids` if its tokens are not ids already, and `needs` and
    `fit` if it learns from the training rows. This one gives id 1 to a positive number and id 0 to any other number:

        class IsPositive(FeatureSpec):
            buckets: int = 2

            def token(self, column):
                return pc.greater(column.numbers(), 0).cast(pa.int64())

    A job can use an encoding once it is listed in `encodings/registry.py` and `config/features.py`.
    """

    FITTED: ClassVar[tuple[str, ...]] = ("buckets",)
    """The fields that give ids their meaning. A feature that shares the ids copies them, and so does a warm start."""
    TOKEN: ClassVar[Token] = "id"
    """The kind of token that the client of a portable model passes for this feature."""
    MISSING_KEY: ClassVar[int | None] = None
    """The key that encoded files hold for a missing value. Without one they hold nulls, which are slower to read."""
    TAKES_BAGS: ClassVar[bool] = False
    TAKES_VECTORS: ClassVar[bool] = False
    FEEDS_NETWORK: ClassVar[bool] = True
    READS_NUMBERS: ClassVar[bool] = False
    READS_LABELS: ClassVar[bool] = False
    """Whether the feature's value is made from the labels of other rows, which it keeps beside the vocabularies."""
    IN_CROSSES: ClassVar[bool] = False
    """Whether a cross may name this feature as a member, and so use its tokens."""
    is_hashed: ClassVar[bool] = False
    has_vocabulary: ClassVar[bool] = False
    unknown_id: ClassVar[int | None] = None

    encoding: str
    name: str
    stored: str = ""
    """The name of the feature's column in the encoded Parquet files."""
    columns: tuple[str, ...]
    """One input column, or the members of a cross."""
    given: dict[str, Any]
    """The keys that the job set, by which a warm start tells what has changed."""
    share: str | None = None
    when_scoring: str | None = None
    of_item: bool = False
    """In retrieval, whether the feature describes the item, and not the user or the context."""
    buckets: int = 0
    """The number of ids for values, not counting any that are reserved for missing or unknown values."""
    is_bag: bool = False
    width: int = 1
    """The length of the longest bag, or the length of a vector."""
    separator: str | None = None
    max_length: int | None = None
    padding: str | None = None
    values: str | None = None
    log_values: bool = False
    """Whether the network takes the signed logarithm of the items' weights."""
    largest_value: float = LARGEST_NUMBER
    """The network clips the items' weights to this distance from zero."""

    @classmethod
    def of(cls, block: Feature, **identity: Any) -> list[Self]:
        """Returns the features that a block makes of one column or cross, with any sizes that the job specifies."""
        keys = block.model_dump(include=set(cls.model_fields), exclude_none=True)
        return [cls(**keys | identity, given=block.for_encoding())]

    @abstractmethod
    def token(self, column: Column) -> pa.Array:
        """Returns the token of each value in the column, with null for a missing value."""

    def ids(self, tokens: pa.Array, vocabularies: Vocabularies) -> np.ndarray:
        """Returns the id of each token. A null token may get any id, because `encode` overwrites it."""
        return (tokens.fill_null(0) if tokens.null_count else tokens).to_numpy()

    @property
    def needs(self) -> Need | None:
        """What the feature must learn from the training rows before it can encode them, or None."""
        return None

    def spanned(self, tokens: pa.Array) -> pa.Array:
        """Returns the whole numbers whose minimum and maximum `Evidence.span` reports for this feature."""
        return tokens.flatten() if self.is_bag else tokens

    def fit(self, evidence: Evidence) -> Self:
        """Returns a copy that has learned from `evidence` what `needs` asks for."""
        return self

    def with_values_scaled_to(self, sample: np.ndarray) -> Self:
        """Returns a copy that clips its items' weights, and takes their logarithm if `sample` has large ones.

        Large weights would keep a bag from learning, and a single extreme weight would overflow the network.
        """
        is_heavy = len(sample) > 0 and np.quantile(np.abs(sample), 0.999) > HEAVY_WEIGHT
        return self.changed(log_values=bool(is_heavy), largest_value=HEAVY_WEIGHT)

    def with_declared_ids(self, size: int, *, may_start_at_1: bool) -> Self:
        """Returns the feature with the number of ids that the source files declare for its column, if that applies."""
        return self

    def continuing(self, earlier: Self) -> Self:
        """Returns a copy with the `FITTED` fields of `earlier`, so that ids keep their meaning."""
        return self.changed(**{key: getattr(earlier, key) for key in self.FITTED})

    def meanings(self, ids: Collection[int], vocabularies: Vocabularies) -> Mapping[int, Meaning]:
        """Returns what each of these ids stands for. Ids with no known meaning, such as hashes, are left out."""
        return {}

    def spelled(self, token: str) -> str:
        """Returns a token as people write it, such as "Mon" for weekday 0."""
        return token

    @property
    def kind(self) -> Kind:
        """What the feature stores for each row."""
        return "bag" if self.is_bag else "id"

    @property
    def missing_id(self) -> int:
        return self.buckets

    @property
    def size(self) -> int:
        """The number of rows that the feature needs in a table of weights or embeddings."""
        return self.buckets + 1

    @property
    def inputs(self) -> int:
        """The number of columns that the feature takes in a sparse matrix."""
        return self.size

    @property
    def owner(self) -> str:
        """The name of the feature whose ids this one uses, which is itself unless it sets `share`."""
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
        """The name of the token column that says whether a row's bag was longer than `max_length`."""
        return f"{self.stored}_cut"

    @property
    def follows_the_calendar(self) -> bool:
        """Whether the feature has one value throughout a day."""
        return False

    def source(self, columns: Columns) -> Column:
        return columns[self.columns[0]]

    def tokens(self, columns: Columns) -> dict[str, pa.Array]:
        """Returns the feature's token columns by stored name. A bag may add its items' weights and its `cut` column."""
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
        """Returns the items of all bags as one column, with null in place of the padding value."""
        items = column.items(bags)
        if self.padding is None:
            return items
        is_padding = pc.equal(items.texts(), items.spelling.plain_texts(pa.array([self.padding]))[0])
        return items.holding(pc.if_else(is_padding, None, items.values))

    def encode(self, tokens: Arrays, vocabularies: Vocabularies) -> pa.Array:
        """Returns the stored column for the feature's tokens."""

        def ids(tokens: pa.Array, missing: int) -> pa.Array:
            found = self.ids(tokens, vocabularies).astype(np.int32)
            if tokens.null_count:
                found[tokens.is_null().to_numpy(zero_copy_only=False)] = missing
            return pa.array(found)

        own = tokens[self.stored]
        return lists.map_items(own, lambda items: ids(items, PADDING)) if self.is_bag else ids(own, self.missing_id)

    def of_keys(self, keys: Arrays, vocabularies: Vocabularies) -> pa.Array:
        """Does what `encode` does, for tokens as encoded files hold them."""
        if not self.fills_keys:
            return self.encode(keys, vocabularies)
        ids = self.ids(own := keys[self.stored], vocabularies).astype(np.int32, copy=False)
        np.putmask(ids, own.to_numpy() == self.MISSING_KEY, self.missing_id)
        return pa.array(ids)

    @property
    def fills_keys(self) -> bool:
        return self.MISSING_KEY is not None and not self.is_bag

    def portable(self, graph: Graph, token: str, vocabularies: Vocabularies) -> str:
        """Adds ONNX nodes that do what `encode` does, and returns the name of their result.

        The result is [rows] for a single id, and [rows, width] for every other kind.
        """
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
    """Returns texts such as "12 items", which an error message shows in place of long bags."""
    return pc.binary_join_element_wise(pa.array(lengths).cast(pa.string()), "items", " ")
