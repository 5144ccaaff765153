"""The encoder."""

from functools import cached_property
from typing import Any, Literal, Self

from sparkwide.encodings.spec import FeatureSpec
from sparkwide.storage.manifests import Record
from sparkwide.tasks import AnyTarget, Target


class Encoder(Record):
    features: tuple[FeatureSpec, ...]
    targets: tuple[AnyTarget, ...]
    derive: dict[str, str]
    types: dict[str, Literal["text", "integer", "number"]]
    """What SQL saw in each column that it used, so that it sees the same when scoring."""
    run: int = 0
    """How many warm starts lie behind this encoder."""

    @property
    def target(self) -> Target:
        return self.targets[0]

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
