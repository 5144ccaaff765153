"""Defines the transform of a retrieval job, which labels every event as taken and gives each feature its tower."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import pyarrow as pa

from sparkwide.config import History
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError
from sparkwide.sources.derive import named
from sparkwide.sources.source import OpenSource
from sparkwide.transforms.context import Context
from sparkwide.transforms.extending import ExtendedRows, Extension
from sparkwide.transforms.transform import Request, Transform, inputs_of


class Taken(Transform):
    kind: str = "taken"
    settings: History
    label: str

    @classmethod
    def of(cls, context: Context) -> Sequence[Self]:
        job = context.job
        return [cls(settings=job.history, label=job.label.column)] if job.recommends else []

    def for_training(self, source: OpenSource, request: Request) -> OpenSource:
        label = self.label
        if named([label], source.columns):
            raise JobError(f"Retrieval makes the column {label!r}, but the data has one already. Rename it.")
        ones = Extension(lambda columns: {label: pa.repeat(1.0, len(columns))}, [], {})
        return replace(source, rows=ExtendedRows.of(source.rows, ones), made=source.made | {label})

    def adjusted(self, feature: FeatureSpec, steps: Sequence[Transform]) -> FeatureSpec:
        """A feature is of the item's tower if the item alone decides it. One that both sides decide fits neither."""
        made = [name for step in steps for name in step.makes]
        read = [
            x for x in inputs_of(steps, [*feature.columns, *filter(None, [feature.values])]) if not named([x], made)
        ]
        of_item = named([self.settings.item, *self.settings.attributes], read)
        if others := [column for column in read if of_item and column not in of_item]:
            raise JobError(
                f"The feature {feature.name!r} depends on both {of_item[0]!r} and {others[0]!r}, but retrieval gives "
                "an item one vector for all users and times. Use it in a ranking job."
            )
        return feature.changed(of_item=bool(of_item))
