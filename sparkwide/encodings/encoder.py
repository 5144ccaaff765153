"""Defines the encoder, which Spark's tasks and `predict` both use so that they encode rows in the same way."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from sparkwide.encodings.numeric import Dense
from sparkwide.encodings.registry import AnyFeature
from sparkwide.encodings.spec import Arrays, FeatureSpec
from sparkwide.encodings.stacking import FEW_ROWS, Stack, stacks_of
from sparkwide.encodings.step import StoredStep
from sparkwide.encodings.vocabulary import Vocabularies, folder_of
from sparkwide.errors import JobError, suggestion
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Record
from sparkwide.tasks import AnyTarget, Target
from sparkwide.tasks.batching import Batching
from sparkwide.values.checks import Checks
from sparkwide.values.column import Column, Columns
from sparkwide.values.spelling import Spelling


class Encoder(Record):
    """Holds a job's features and labels, with everything that was fitted for them except the vocabularies."""

    features: tuple[AnyFeature, ...]
    targets: tuple[AnyTarget, ...]
    lists_labels: bool = False
    """Whether the job has `[[labels]]`, whose predictions are named after them."""
    list_size: int = 1
    """The fitted `Batching.size`."""
    transforms: tuple[StoredStep, ...] = ()
    """The steps that made the columns which the features read, in order."""
    spellings: dict[str, Spelling] = Field(default_factory=dict)
    """How the training data wrote each column that the model reads, keyed by the column's name in lower case."""
    run: int = 0
    """The number of warm starts that led to this encoder."""

    def read(self, arrays: Mapping[str, pa.Array], checks: Checks) -> Columns:
        """Wraps raw arrays as columns whose values are read as they were in training."""
        return Columns(arrays, checks, self.spellings)

    def spelling_of(self, column: str) -> Spelling:
        return self.spellings.get(column.lower()) or Spelling()

    def values_of(self, feature: FeatureSpec, values: pa.Array) -> Column:
        """Reads values from elsewhere, such as a job's vocabulary, in the way that the feature's column is read."""
        name = feature.name if feature.is_cross else feature.columns[0]
        return self.read({name: values}, Checks(len(values)))[name]

    def is_private(self, feature: FeatureSpec) -> bool:
        """Returns whether the feature reads a column that any feature hashes. Such values may not be stored."""
        return any(self.spelling_of(column).is_private for column in feature.columns)

    def tokens(
        self, columns: Columns, in_training: np.ndarray | None = None, only: Iterable[FeatureSpec] | None = None
    ) -> dict[str, pa.Array]:
        """Returns the features' token columns by stored name.

        A column that is known only in training keeps its values in the rows `in_training`, and gets its `when_scoring`
        value in all other rows.
        """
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
        """Returns the stored columns of rows to score. A bad row is flagged in `columns.checks`."""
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
            {f.name: folder_of(root, f.stored) for f in self.owners if f.READS_LABELS},
        )

    def with_features(self, changed: Iterable[FeatureSpec] = ()) -> Self:
        """Returns a copy with these features replaced by name. Features that share their ids get the fitted fields."""
        own = self.by_name | {feature.name: feature for feature in changed}
        return self.changed(
            features=tuple(FeatureSpec.continuing(f, own[f.owner]) if f.share else f for f in own.values())
        )

    @property
    def target(self) -> Target:
        """The target of the first label."""
        return self.targets[0]

    def target_named(self, column: str | None) -> Target:
        by_column = {target.column.lower(): target for target in self.targets}
        if column is not None and column.lower() not in by_column:
            raise JobError(f"The model has no label {column!r}. {suggestion(column, (t.column for t in self.targets))}")
        return self.target if column is None else by_column[column.lower()]

    @property
    def outputs(self) -> int:
        """The number of the model's outputs, which lie side by side for all labels."""
        return sum(target.outputs for target in self.targets)

    def outputs_of(self, target: Target) -> slice:
        first = sum(earlier.outputs for earlier in self.targets[: self.targets.index(target)])
        return slice(first, first + target.outputs)

    @property
    def batching(self) -> Batching:
        """The labels share their batches, so a task that keeps rows together does so for all."""
        kinds = (target.BATCHING for target in self.targets if target.BATCHING is not Batching)
        return next(kinds, Batching)(self.list_size)

    @cached_property
    def outcome_columns(self) -> list[str]:
        """The names of the stored columns of labels and weights, and of the group for ranking."""
        of_labels = [name for t in self.targets for name in (t.stored, t.stored_weight, *t.stored_maturity)]
        return [*of_labels, *self.batching.COLUMNS]

    @cached_property
    def label_columns(self) -> list[str]:
        """The names of the stored columns that `Batch.labels` holds."""
        return [name for target in self.targets for name in (target.stored, *target.stored_maturity)]

    @cached_property
    def judged_columns(self) -> dict[str, str]:
        """The columns that metrics need besides the predictions, each mapped to the stored column that holds it."""
        exposures = {f"exposure{t.suffix}": self.by_name[t.exposure].stored for t in self.targets if t.exposure}
        return {name: name for name in self.outcome_columns} | exposures

    @cached_property
    def derive(self) -> dict[str, str]:
        """The SQL of each column that a transform makes from the row alone."""
        return {name: sql for step in self.transforms for name, sql in step.makes.items() if sql}

    @cached_property
    def sql_columns(self) -> list[str]:
        """The columns that the transforms' SQL reads, other than those that it makes."""
        return [column for step in self.transforms for column in step.types]

    @cached_property
    def lookup_columns(self) -> list[str]:
        """The keys and times by which the transforms look rows up."""
        read = (x for step in self.transforms for name, own in step.reads.items() if not step.makes[name] for x in own)
        return list(dict.fromkeys(read))

    @property
    def reads_labels(self) -> bool:
        """Whether a feature is made from other rows' labels, so that each row needs a fold and may count only once."""
        return any(feature.READS_LABELS for feature in self.features)

    @cached_property
    def by_name(self) -> dict[str, FeatureSpec]:
        return {feature.name: feature for feature in self.features}

    @cached_property
    def owners(self) -> tuple[FeatureSpec, ...]:
        """The features that do not share another feature's ids."""
        return tuple(f for f in self.features if not f.share)

    @cached_property
    def item_feature(self) -> FeatureSpec:
        """In retrieval, the feature that holds the item's id, which its history shares."""
        shared = {feature.share for feature in self.lists}
        if not (ids := [f for f in self.scalars if f.of_item]):
            raise JobError("Retrieval needs a feature that gives each item one id, such as onehot or hash.")
        return max(ids, key=lambda feature: (feature.name in shared, feature.buckets))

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
        """The number and vector features, in the order in which the network takes them."""
        return *self.numbers, *self.vectors

    @cached_property
    def fixed(self) -> dict[str, str]:
        """The columns that are known only in training, each mapped to the value that it has when scoring."""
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
        """The input columns that rows to score must have."""
        return [column for column in self.input_columns if column not in self.fixed]

    @property
    def slots(self) -> int:
        """The largest number of ids and numbers that one row can have."""
        return sum(feature.width for feature in self.features)

    def member(self, name: str) -> FeatureSpec | None:
        """Returns the feature that a member of a cross names, or None if the member is a plain column."""
        feature = self.by_name.get(name)
        return feature if feature and feature.IN_CROSSES else None


def encoded(features: Iterable[FeatureSpec], tokens: Arrays, vocabularies: Vocabularies) -> dict[str, pa.Array]:
    """Returns `tokens` with the tokens of these features replaced by their stored columns."""
    return {**tokens, **{feature.stored: feature.encode(tokens, vocabularies) for feature in features}}
