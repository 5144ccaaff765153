"""Gathers a batch's table rows, which are what a network takes in place of the tables."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sparkwide.dataset.batch import Batch
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.models.layout import Layout, TableSpec


class Gather(NamedTuple):
    """Takes a table's rows for all its single-valued features, or for one bag, as [rows, ids in a row, width]."""

    table: TableSpec
    features: tuple[FeatureSpec, ...]
    place: int
    """The position of its indices among those that `Space.indices` returns."""

    @property
    def name(self) -> str:
        """The name of its result among a network's inputs."""
        return f"rows_{self.table.name}_{self.place}"


def gathers_of(encoder: Encoder, layout: Layout) -> list[Gather]:
    found = []
    for table in layout.tables:
        space = layout.spaces[table.space]
        groups = [tuple(space.members(encoder.scalars)), *((bag,) for bag in space.members(encoder.lists))]
        found += [Gather(table, features, place) for place, features in enumerate(groups) if features]
    return found


class Gatherer:
    """Makes the inputs of a bundle's network from batches and tables."""

    def __init__(self, encoder: Encoder, layout: Layout) -> None:
        self._encoder, self._spaces, self._gathers = encoder, layout.spaces, gathers_of(encoder, layout)

    def inputs(self, tables: Mapping[str, np.ndarray], batch: Batch) -> dict[str, np.ndarray]:
        """Returns by name all that the network may take.

        An ONNX network takes gathered rows, because NumPy gathers them three times as fast as ONNX Runtime does. The
        SavedModel takes whole tables, as does the ONNX network of format version 2.
        """
        indices = [space.indices(self._encoder, batch, np, 0) for space in self._spaces]
        rows = {x.name: tables[x.table.name].take(indices[x.table.space][x.place], 0) for x in self._gathers}
        return rows | {f"table_{name}": table for name, table in tables.items()} | signature_inputs(batch)


def signature_inputs(batch: Batch) -> dict[str, np.ndarray]:
    values = {f"{name}_values": array for name, array in batch.values.items()}
    return {"ids": batch.ids, "numbers": batch.numbers} | batch.bags | values | batch.vectors
