"""The one encoder, for Spark's tasks and for `predict` alike."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from sparkwide.encodings.numeric import Dense
from sparkwide.encodings.registry import AnyFeature
from sparkwide.encodings.spec import Arrays, FeatureSpec
from sparkwide.encodings.stacking import FEW_ROWS, Stack, stacks_of
from sparkwide.encodings.vocabulary import Vocabularies, folder_of
from sparkwide.errors import JobError, suggestion
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Record
from sparkwide.tasks import AnyTarget, Target
from sparkwide.values.checks import Checks
from sparkwide.values.column import Column, Columns
from sparkwide.values.spelling import Spelling

GROUP = "group"
"""Stored for ranking: the hash of each row's group."""


class Encoder(Record):
    """A job's features and labels, with all that was fitted for them but the vocabularies."""

    features: tuple[AnyFeature, ...]
    targets: tuple[AnyTarget, ...]
    lists_labels: bool = False
    """Whether the job has `[[labels]]`, whose predictions are named after them."""
    list_size: int = 1
    """For ranking: training packs whole groups into lists of this many rows."""
    derive: dict[str, str] = Field(default_factory=dict)
    types: dict[str, Literal["text", "integer", "number"]] = Field(default_factory=dict)
    """What SQL saw in each column that it used, so that it sees the same when scoring."""
    spellings: dict[str, Spelling] = Field(default_factory=dict)
    """How the training data wrote each column that the model reads, by its name in lower case."""
    run: int = 0
    """How many warm starts lie behind this encoder."""

    def read(self, arrays: Mapping[str, pa.Array], checks: Checks) -> Columns:
        """Gives raw columns the meaning that they had in training."""
        return Columns(arrays, checks, self.spellings)

    def spelling_of(self, column: str) -> Spelling:
        return self.spellings.get(column.lower()) or Spelling()

    def values_of(self, feature: FeatureSpec, values: pa.Array) -> Column:
        """Reads some values of a feature, which come from elsewhere than its column, as it reads that column's."""
        name = feature.name if feature.is_cross else feature.columns[0]
        return self.read({name: values}, Checks(len(values)))[name]

    def is_private(self, feature: FeatureSpec) -> bool:
        """Whether it reads a column that this or another feature hashes, so that its values may not be kept."""
        return any(self.spelling_of(column).is_private for column in feature.columns)

    def tokens(
        self, columns: Columns, in_training: np.ndarray | None = None, only: Iterable[FeatureSpec] | None = None
    ) -> dict[str, pa.Array]:
        """By stored name. Columns known in training only keep their values in the rows `in_training`."""
        columns = columns.copy()
        for name, value in self.fixed.items():
            fixed = pa.repeat(value, len(columns))
            columns[name] = fixed if in_training is None else pc.if_else(in_training, columns[name].texts(), fixed)
        tokens: dict[str, pa.Array] = {}
        for feature in self.features if only is None else only:
            tokens |= feature.tokens(columns)
            if feature.IN_CROSSES:
                columns[feature.name] = tokens[feature.stored]
        return tokens

    def encode(self, columns: Columns, vocabularies: Vocabularies) -> pa.RecordBatch:
        """The stored columns of rows to score. A bad row is flagged in `columns.checks`."""
        stacks = self._stacks if 0 < len(columns) <= FEW_ROWS else ()
        stored = dict(pair for stack in stacks for pair in stack.encode(columns, vocabularies))
        rest = [feature for feature in self.features if feature.stored not in stored]
        stored |= encoded(rest, self.tokens(columns, only=rest), vocabularies)
        return pa.RecordBatch.from_arrays([stored[name] for name in self.stored_columns], self.stored_columns)

    @cached_property
    def _stacks(self) -> list[Stack]:
        return stacks_of(self.features, self.fixed, self.spelling_of)

    def open_vocabularies(self, root: Location) -> Vocabularies:
        return Vocabularies(
            {f.name: folder_of(root, f.stored) for f in self.owners if f.has_vocabulary and f.buckets},
            {f.name: folder_of(root, f.stored) for f in self.owners if f.has_sums},
        )

    def with_features(self, changed: Iterable[FeatureSpec] = ()) -> Self:
        """Replaces features by name. What concerns ids passes on to the features that share them."""
        own = self.by_name | {feature.name: feature for feature in changed}
        return self.changed(
            features=tuple(FeatureSpec.continuing(f, own[f.owner]) if f.share else f for f in own.values())
        )

    @property
    def target(self) -> Target:
        """The first."""
        return self.targets[0]

    def target_named(self, column: str | None) -> Target:
        by_column = {target.column.lower(): target for target in self.targets}
        if column is not None and column.lower() not in by_column:
            raise JobError(f"The model has no label {column!r}. {suggestion(column, (t.column for t in self.targets))}")
        return self.target if column is None else by_column[column.lower()]

    @property
    def outputs(self) -> int:
        """Of all labels, side by side."""
        return sum(target.outputs for target in self.targets)

    def outputs_of(self, target: Target) -> slice:
        first = sum(earlier.outputs for earlier in self.targets[: self.targets.index(target)])
        return slice(first, first + target.outputs)

    @property
    def is_listwise(self) -> bool:
        return any(target.LISTWISE for target in self.targets)

    @cached_property
    def outcome_columns(self) -> list[str]:
        """The stored labels and weights, and for ranking the group."""
        return [x for target in self.targets for x in (target.stored, target.stored_weight)] + [
            GROUP
        ] * self.is_listwise

    @cached_property
    def judged_columns(self) -> dict[str, str]:
        """All that metrics need of a row besides its predictions, each with its stored column."""
        exposures = {f"exposure{t.suffix}": self.by_name[t.exposure].stored for t in self.targets if t.exposure}
        return {name: name for name in self.outcome_columns} | exposures

    @cached_property
    def by_name(self) -> dict[str, FeatureSpec]:
        return {feature.name: feature for feature in self.features}

    @cached_property
    def owners(self) -> tuple[FeatureSpec, ...]:
        """The features that have ids of their own."""
        return tuple(f for f in self.features if not f.share)

    @cached_property
    def scalars(self) -> tuple[FeatureSpec, ...]:
        return tuple(f for f in self.features if f.kind == "id")

    @cached_property
    def lists(self) -> tuple[FeatureSpec, ...]:
        return tuple(f for f in self.features if f.kind == "bag")

    @cached_property
    def numbers(self) -> tuple[Dense, ...]:
        return tuple(f for f in self.features if isinstance(f, Dense) and f.kind == "number")

    @cached_property
    def vectors(self) -> tuple[Dense, ...]:
        return tuple(f for f in self.features if isinstance(f, Dense) and f.kind == "vector")

    @property
    def dense(self) -> tuple[Dense, ...]:
        """In the order in which the network takes them."""
        return *self.numbers, *self.vectors

    @cached_property
    def fixed(self) -> dict[str, str]:
        """Columns known in training only, with their values when scoring."""
        return {f.columns[0]: f.when_scoring for f in self.features if f.when_scoring is not None}

    @cached_property
    def stored_columns(self) -> list[str]:
        return [column for f in self.features for column in (f.stored, f.stored_values) if column]

    @cached_property
    def input_columns(self) -> list[str]:
        """The raw or derived columns that the features read."""
        columns = [
            c for f in self.features for c in (*f.columns, f.values) if c and not (f.is_cross and self.member(c))
        ]
        return list(dict.fromkeys(columns))

    @cached_property
    def scoring_columns(self) -> list[str]:
        """Those that rows to score must have."""
        return [column for column in self.input_columns if column not in self.fixed]

    @property
    def slots(self) -> int:
        """At most this many values in one row."""
        return sum(feature.width for feature in self.features)

    def member(self, name: str) -> FeatureSpec | None:
        """The feature that a cross's member names, if it names one."""
        feature = self.by_name.get(name)
        return feature if feature and feature.IN_CROSSES else None


def encoded(features: Iterable[FeatureSpec], tokens: Arrays, vocabularies: Vocabularies) -> dict[str, pa.Array]:
    """`tokens`, with the stored columns of these features in place of theirs."""
    return {**tokens, **{feature.stored: feature.encode(tokens, vocabularies) for feature in features}}
