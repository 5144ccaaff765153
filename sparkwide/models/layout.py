"""Which tables a model has, and where each feature's rows lie in them."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from sparkwide.config import Job, Optimizer, Train
from sparkwide.config.features import MAX_TABLE_ROWS, Pooling
from sparkwide.dataset.batch import Batch
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import blocks_of
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError
from sparkwide.models.networks import network_of
from sparkwide.models.optimizers import optimizer_of
from sparkwide.models.optimizers.tracking import Tracking
from sparkwide.storage.manifests import Record

WIDE = "wide"


class Space(Record):
    """Features laid end to end. Tables over the same space share the work of finding a batch's rows."""

    offsets: dict[str, int]
    rows: int

    def members(self, features: Sequence[FeatureSpec]) -> list[FeatureSpec]:
        return [feature for feature in features if feature.name in self.offsets]

    def indices(self, encoder: Encoder, batch: Batch, xp: ModuleType, padding: int) -> list[Any]:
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


class TableSpec(Record):
    name: str
    space: int
    dim: int
    """Weights in a row, for all towers together."""
    optimizer: dict[str, Any]
    """The keys of its optimizer."""
    slots: tuple[str, ...]
    """The names of that optimizer's state, each as wide as the weights."""
    frozen: bool = False
    pretrained: bool = False

    @property
    def is_wide(self) -> bool:
        return self.name == WIDE

    @property
    def parts(self) -> tuple[str, ...]:
        return ("weights", *self.slots)

    def tracking(self, train: Train, steps_per_epoch: int = 1) -> Tracking:
        if self.frozen:
            return Tracking()
        decay = 0.0 if self.is_wide or self.pretrained else train.absence_decay
        return Tracking(train.average and 1 / (train.average * steps_per_epoch), decay / steps_per_epoch)


class Layout(Record):
    """All that a job's `[[features]]` say about the model, so that a bundle needs no job. Keyed by feature name."""

    spaces: tuple[Space, ...]
    tables: tuple[TableSpec, ...]
    wide_numbers: tuple[str, ...]
    deep_numbers: tuple[str, ...]
    wide_units: tuple[int, ...]
    """The width of the wide part's sum, and of any linear layers after it; empty without a wide part."""
    embeddings: tuple[tuple[str, ...], ...]
    """The network's embedded inputs, in order: each is some single-valued features of one width, or one bag."""
    pooling: dict[str, Pooling]
    """Of each embedded bag."""
    fields: dict[str, int]
    """For a bag with the pooling "concat": how many items it has room for."""
    histories: tuple[tuple[str, ...], ...]
    """The bags that the network attends to. Those in one tuple describe the same events."""

    def rows(self, table: TableSpec) -> int:
        return self.spaces[table.space].rows

    def table_of(self, feature: str, wide: bool = False) -> TableSpec | None:
        """The table that holds a feature's embeddings, or its wide weights."""
        tables = (table for table in self.tables if table.is_wide == wide)
        return next((table for table in tables if feature in self.spaces[table.space].offsets), None)

    def keys_of(self, feature: str) -> dict[str, Any]:
        """What a feature's keys have come to, as far as that gives its weights their meaning."""
        table = self.table_of(feature)
        wide, deep = feature in self.wide_numbers or self.table_of(feature, True), feature in self.deep_numbers or table
        return {
            "use": "both" if wide and deep else "wide" if wide else "deep",
            "embedding_dim": table and table.dim,
            "pooling": self.pooling.get(feature),
            "optimizer.type": table and table.optimizer["type"],
        }

    @property
    def weight_bytes(self) -> int:
        return sum(4 * self.rows(table) * table.dim for table in self.tables)

    def training_bytes(self, train: Train) -> int:
        """The tables' weights with all that training keeps beside them: the optimizer's state, and their average."""
        slots = {table.name: len(table.parts) + len(table.tracking(train).slots) for table in self.tables}
        return sum(4 * self.rows(table) * table.dim * slots[table.name] for table in self.tables)


def lay_out(job: Job, encoder: Encoder, earlier: Layout | None = None) -> Layout:
    """Refuses a model that these features cannot feed. What shapes the layers stays as it was in `earlier`."""
    model, network, blocks = job.model, network_of(job.model), blocks_of(job, encoder)
    inputs = [f for f in encoder.features if f.FEEDS_NETWORK]
    wide = [f for f in inputs if blocks[f.name].use in (("wide", "both") if network.WIDE else ("wide",))]
    deep = [f for f in inputs if blocks[f.name].use != "wide" and network.DEEP]
    if not (deep if network.DEEP else wide):
        raise JobError(f'No feature reaches the model of type "{model.type}". Change `use` or model.type.')
    if unused := [f.name for f in inputs if blocks[f.name].pretrained and f not in deep]:
        raise JobError(f"{unused[0]!r} has pretrained vectors, but no embeddings. Change `use` or model.type.")
    wide_units = (earlier and earlier.wide_units) or _wide_units(job, encoder, wide)

    members: dict[tuple[str, int, Optimizer, bool, bool], list[FeatureSpec]] = {}
    for feature in wide:
        members.setdefault((WIDE, wide_units[0], job.optimizer.wide, False, False), []).append(feature)
    for feature in deep:
        owner = blocks[feature.owner]
        optimizer = Optimizer(type="sgd") if owner.frozen else owner.optimizer or job.optimizer.embeddings  # no slots
        key = (
            "embeddings",
            owner.embedding_dim or model.embedding_dim,
            optimizer,
            owner.frozen,
            bool(owner.pretrained),
        )
        members.setdefault(key, []).append(feature)

    spaces: list[Space] = []
    tables: list[TableSpec] = []
    embeddings: list[tuple[str, ...]] = []
    for (kind, dim, optimizer, frozen, pretrained), features in members.items():
        if not (space := _space(features, shared=kind != WIDE)).offsets:
            continue
        if space not in spaces:
            spaces.append(space)
        tables.append(
            TableSpec(
                name=WIDE if kind == WIDE else f"{kind}{sum(not table.is_wide for table in tables)}",
                space=spaces.index(space),
                dim=dim * model.towers,
                optimizer=optimizer.model_dump(mode="json"),
                slots=tuple(optimizer_of(optimizer).slots),
                frozen=frozen,
                pretrained=pretrained,
            )
        )
        if kind != WIDE:
            embeddings += filter(None, [tuple(f.name for f in space.members(encoder.scalars))])
            embeddings += [(f.name,) for f in space.members(encoder.lists)]

    network.check({table.dim for table in tables if not table.is_wide})
    embedded = [encoder.by_name[name] for names in embeddings for name in names]
    bags, histories = [f for f in embedded if f.is_list], network.histories(embedded)
    attended = {name for names in histories for name in names}
    pooling = {f.name: blocks[f.name].pooling or ("mean" if f.name in attended else "sum") for f in bags}
    concatenated = [f for f in bags if pooling[f.name] == "concat"]
    kept_fields = earlier.fields if earlier else {}
    return Layout(
        spaces=tuple(spaces),
        tables=tuple(tables),
        wide_numbers=tuple(f.name for f in wide if not f.has_ids),
        deep_numbers=tuple(f.name for f in deep if not f.has_ids),
        wide_units=wide_units,
        embeddings=earlier.embeddings if earlier else tuple(embeddings),
        pooling=pooling,
        fields={f.name: f.max_length or max(f.width, kept_fields.get(f.name, 1)) for f in concatenated},
        histories=earlier.histories if earlier else histories,
    )


def _wide_units(job: Job, encoder: Encoder, wide: Sequence[FeatureSpec]) -> tuple[int, ...]:
    if not wide:
        return ()
    units = [sum(feature.inputs for feature in wide)]
    for _ in range(job.model.depth):
        units.append(max(1, math.floor(units[-1] ** job.model.reduction)))
    return (*units[1:], encoder.outputs)


def _space(features: Sequence[FeatureSpec], shared: bool) -> Space:
    """An item weighs differently as the target and in a history, so the wide part shares no rows."""
    starts: dict[str, int] = {}
    offsets, rows = {}, 0
    for feature in features:
        if feature.has_ids:
            holder = feature.owner if shared else feature.name
            if holder not in starts:
                starts[holder], rows = rows, rows + feature.size
            offsets[feature.name] = starts[holder]
    if rows > MAX_TABLE_ROWS:
        raise JobError(f"A table would have {rows:,} rows, and the limit is {MAX_TABLE_ROWS:,}. Lower buckets.")
    return Space(offsets=offsets, rows=rows)
