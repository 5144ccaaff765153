"""Which tables a model has, and where each feature's rows lie in them."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from sparkwide.config import Job, Optimizer
from sparkwide.config.features import MAX_TABLE_ROWS
from sparkwide.dataset.batch import Batch
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError
from sparkwide.storage.manifests import Record

WIDE = "wide"
SLOTS = {"ftrl": ("n", "z"), "adam": ("m", "v"), "adagrad": ("n",), "sgd": ()}  # each rule's state


class Space(Record):
    """Features laid end to end. Tables over the same space share the work of finding a batch's rows."""

    offsets: dict[str, int]
    rows: int

    def members(self, features: Sequence[FeatureSpec]) -> list[FeatureSpec]:
        return [feature for feature in features if feature.name in self.offsets]

    def segments(self, encoder: Encoder, batch: Batch, xp: ModuleType, padding: int) -> list[Any]:
        """The batch's table rows: one array for the single-valued features, then one for each bag.

        `xp` is NumPy or TensorFlow's copy of it.
        """
        columns = [column for column, feature in enumerate(encoder.scalars) if feature.name in self.offsets]
        offsets = xp.asarray([self.offsets[f.name] for f in self.members(encoder.scalars)], "int32")
        ids = (
            batch.ids if len(columns) == len(encoder.scalars) else xp.take(batch.ids, xp.asarray(columns, "int32"), -1)
        )
        bags = [(batch.bags[f.stored], self.offsets[f.name]) for f in self.members(encoder.lists)]
        filler = xp.asarray(padding, "int32")
        return [ids + offsets, *(xp.where(bag < 0, filler, bag + offset) for bag, offset in bags)]

    def widths(self, encoder: Encoder) -> list[int]:
        """Of `segments`, in a training step."""
        return [len(self.members(encoder.scalars)), *(bag.width for bag in self.members(encoder.lists))]


class TableSpec(Record):
    name: str
    space: int
    dim: int
    """Weights in a row, for all towers together."""
    optimizer: Optimizer

    @property
    def parts(self) -> tuple[str, ...]:
        return ("weights", *SLOTS[self.optimizer.type])


class Layout(Record):
    spaces: tuple[Space, ...]
    tables: tuple[TableSpec, ...]
    wide_numbers: tuple[str, ...]
    deep_numbers: tuple[str, ...]
    wide_units: tuple[int, ...]
    """The width of the wide part's sum, and of any linear layers after it; empty without a wide part."""

    def rows(self, table: TableSpec) -> int:
        return self.spaces[table.space].rows

    @property
    def weight_bytes(self) -> int:
        return sum(4 * self.rows(table) * table.dim for table in self.tables)

    @property
    def training_bytes(self) -> int:
        return sum(4 * self.rows(table) * table.dim * len(table.parts) for table in self.tables)


def lay_out(job: Job, encoder: Encoder, earlier: Layout | None = None) -> Layout:
    """Sizes chosen from the data stay as they were in `earlier`."""
    model = job.model
    wide_uses = ("wide", "both") if model.type in ("wide", "wide_deep", "deepfm") else ("wide",)
    wide = [f for f in encoder.features if f.settings.use in wide_uses]
    deep = [f for f in encoder.features if f.settings.use != "wide" and model.type != "wide"]
    if not (wide if model.type == "wide" else deep):
        raise JobError(f'No feature reaches the model of type "{model.type}". Change `use` or model.type.')
    wide_units = earlier.wide_units if earlier else _wide_units(job, encoder, wide)

    members: dict[tuple[str, int, Optimizer], list[FeatureSpec]] = {}
    for feature in wide:
        members.setdefault((WIDE, wide_units[0], job.optimizer.wide), []).append(feature)
    for feature in deep:
        owner = encoder.by_name[feature.owner].settings
        dim, optimizer = (
            owner.embedding_dim or model.embedding_dim,
            owner.optimizer or job.optimizer.embeddings,
        )
        members.setdefault(("embeddings", dim, optimizer), []).append(feature)

    spaces: list[Space] = []
    tables: list[TableSpec] = []
    for (kind, dim, optimizer), features in members.items():
        if not (space := _space(features, shared=kind != WIDE)).offsets:
            continue
        if space not in spaces:
            spaces.append(space)
        name = WIDE if kind == WIDE else f"{kind}{sum(table.name != WIDE for table in tables)}"
        tables.append(TableSpec(name=name, space=spaces.index(space), dim=dim * model.towers, optimizer=optimizer))
    _check_shapes(job, deep, {table.dim for table in tables if table.name != WIDE})
    return Layout(
        spaces=tuple(spaces),
        tables=tuple(tables),
        wide_numbers=tuple(f.name for f in wide if f.encoding == "numeric"),
        deep_numbers=tuple(f.name for f in deep if f.encoding == "numeric"),
        wide_units=wide_units,
    )


def histories(features: Sequence[FeatureSpec]) -> list[FeatureSpec]:
    """The bags that DIN attends to: those that share the embeddings of a single-valued feature."""
    targets = {f.name for f in features if not f.is_list and f.settings.use != "wide"}
    return [f for f in features if f.is_bag and f.settings.share in targets and f.settings.use != "wide"]


def _wide_units(job: Job, encoder: Encoder, wide: Sequence[FeatureSpec]) -> tuple[int, ...]:
    if not wide:
        return ()
    units = [sum(feature.inputs for feature in wide)]
    for _ in range(job.model.depth):
        units.append(max(1, math.floor(units[-1] ** job.model.reduction)))
    return (*units[1:], encoder.target.outputs)


def _space(features: Sequence[FeatureSpec], shared: bool) -> Space:
    """An item weighs differently as the target and in a history, so the wide part shares no rows."""
    starts: dict[str, int] = {}
    offsets, rows = {}, 0
    for feature in features:
        if feature.encoding != "numeric":
            holder = feature.owner if shared else feature.name
            if holder not in starts:
                starts[holder], rows = rows, rows + feature.size
            offsets[feature.name] = starts[holder]
    if rows > MAX_TABLE_ROWS:
        raise JobError(f"A table would have {rows:,} rows, and the limit is {MAX_TABLE_ROWS:,}. Lower buckets.")
    return Space(offsets=offsets, rows=rows)


def _check_shapes(job: Job, deep: Sequence[FeatureSpec], dims: set[int]) -> None:
    if (job.model.type == "deepfm" or job.model.combine == "sum") and len(dims) != 1:
        raise JobError('deepfm and combine = "sum" need embeddings, all of one embedding_dim.')
    if job.model.type == "din" and not histories(deep):
        raise JobError('din needs a history: a bag with share = "<the target feature>".')
