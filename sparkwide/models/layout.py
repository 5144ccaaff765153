"""Describes which tables a model has, and where each feature's rows lie in them."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from pydantic import Field

from sparkwide.config import Optimizer, Train
from sparkwide.config.features import Pooling
from sparkwide.dataset.batch import Batch
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.numeric import Scaling
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.models.columns import Column
from sparkwide.models.optimizers import Chain, optimizer_of
from sparkwide.storage.manifests import Record

WIDE = "wide"


class Space(Record):
    """A range of table rows in which the ids of several features lie end to end, each from its offset.

    Tables over the same space share the work of finding a batch's rows.
    """

    offsets: dict[str, int]
    rows: int

    def members(self, features: Sequence[FeatureSpec]) -> list[FeatureSpec]:
        return [feature for feature in features if feature.name in self.offsets]

    def indices(self, encoder: Encoder, batch: Batch, xp: ModuleType, padding: int) -> list[Any]:
        """Returns the batch's table rows: one array for the single-valued features, then one for each bag.

        `xp` is NumPy or TensorFlow's NumPy API.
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
    """The number of weights in a row, for all towers together."""
    optimizer: dict[str, Any]
    """The settings of the table's optimizer."""
    slots: tuple[str, ...]
    """The names of the optimizer's slots, which hold its state. Each is as wide as the weights."""
    frozen: bool = False
    pretrained: bool = False

    @property
    def is_wide(self) -> bool:
        return self.name == WIDE

    @property
    def parts(self) -> tuple[str, ...]:
        return ("weights", *self.slots)

    def chain(self, train: Train, batch_size: int = 1, steps_per_epoch: int = 1) -> Chain:
        """Returns the table's optimizer. Only embeddings that are not pretrained decay while their id is absent."""
        decay = 0.0 if self.is_wide or self.pretrained else train.absence_decay
        return optimizer_of(
            Optimizer(**self.optimizer),
            batch_size=batch_size,
            average_rate=0.0 if self.frozen else train.average_rate(steps_per_epoch),
            absence_rate=decay / steps_per_epoch,
            for_table=True,
        )


class Layout(Record):
    """Everything that a job's `[[features]]` say about the model, so that a bundle needs no job file.

    Features are referred to by name.
    """

    spaces: tuple[Space, ...]
    tables: tuple[TableSpec, ...]
    wide_numbers: tuple[str, ...]
    deep_numbers: tuple[str, ...]
    wide_units: tuple[int, ...]
    """The widths of the wide part's sum and of any linear layers after it. It is empty without a wide part."""
    embeddings: tuple[tuple[str, ...], ...]
    """The network's embedded inputs in order. Each is either some single-valued features of one width or one bag."""
    pooling: dict[str, Pooling]
    """The pooling of each embedded bag."""
    fields: dict[str, int]
    """The number of items that each bag with the pooling "concat" has room for."""
    histories: tuple[tuple[str, ...], ...]
    """The bags that the network attends to. Those in one tuple describe the same events.

    A tuple's position names its attention layer, so a warm start leaves an empty one in place of a dropped history.
    """
    kept_scalings: dict[str, tuple[Scaling, ...]] = Field(default_factory=dict)
    """The scalings that the deep part uses in place of the encoder's, if its weights cannot follow a change of them."""

    def rows(self, table: TableSpec) -> int:
        return self.spaces[table.space].rows

    def least_widths(self, encoder: Encoder) -> dict[str, int]:
        """Returns `fields` by stored name, which are the widths that a batch must pad those bags to."""
        return {encoder.by_name[name].stored: count for name, count in self.fields.items()}

    def scalings(self, encoder: Encoder, wide: bool = False) -> dict[Column, Scaling]:
        """Returns the numbers of the deep part or, with `wide`, of the wide part, in order and with their scalings."""
        names, kept = (self.wide_numbers, {}) if wide else (self.deep_numbers, self.kept_scalings)
        return {
            Column("number", feature.name, place): scaling
            for feature in encoder.dense
            if feature.name in names
            for place, scaling in enumerate(kept.get(feature.name, feature.each_scaling))
        }

    def table_of(self, feature: str, wide: bool = False) -> TableSpec | None:
        """Returns the table that holds a feature's embeddings or, with `wide`, its wide weights."""
        tables = (table for table in self.tables if table.is_wide == wide)
        return next((table for table in tables if feature in self.spaces[table.space].offsets), None)

    def keys_of(self, feature: str) -> dict[str, Any]:
        """Returns those of a feature's resolved settings that give its weights their meaning."""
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
        """Returns the bytes that the tables take in training, with their optimizer's state and their moving average."""
        return sum(4 * self.rows(table) * table.dim * len(table.chain(train).parts) for table in self.tables)
