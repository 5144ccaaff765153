"""Carries the tables' rows over, from where each id's values stood in the earlier model to where they stand now."""

from collections.abc import Iterator, Mapping

import numpy as np

from sparkwide.encodings.origins import NEW, Origins
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.models.bundle import Bundle
from sparkwide.models.layout import TableSpec
from sparkwide.models.table import Table
from sparkwide.storage import arrays
from sparkwide.storage.checksums import Heartbeat
from sparkwide.training.replica import Replica


def carry_tables(replica: Replica, parent: Bundle, before: Mapping[str, FeatureSpec], heartbeat: Heartbeat) -> None:
    """Loads the parent's rows. `before` has the parent's feature for each feature that is not new.

    A new id keeps its cold row. So does a new feature, unless that would move the predictions.
    """
    encoded, layout, earlier = replica.training.encoded, replica.training.layout, parent.manifest.layout
    vocabularies = encoded.vocabularies, parent.encoder.open_vocabularies(parent.root)
    for table in replica.tables:
        spec, offsets = table.spec, layout.spaces[table.spec.space].offsets
        # Features that share their rows have one offset, and any of them that is not new can stand for the others.
        for offset, name in {offsets[name]: name for name in sorted(offsets, key=before.__contains__)}.items():
            feature = encoded.encoder.by_name[name]
            if was := before.get(name):
                stored = earlier.table_of(was.name, wide=spec.is_wide)
                assert stored, "check_continuation has compared the layouts"
                origins, start = Origins(feature, was, *vocabularies), earlier.spaces[stored.space].offsets[was.name]
                for ids in _own_ids(table, offset, feature.size, heartbeat):
                    if len(ids := ids[origins.of(ids) != NEW]):
                        state = _carried(table, parent, stored, start + origins.of(ids), origins.are_split(ids))
                        table.load((offset + ids) // table.shards, state)
            elif spec.is_wide or (replica.model.network.adds_embeddings and not spec.pretrained):
                for ids in _own_ids(table, offset, feature.size, heartbeat):
                    table.load((offset + ids) // table.shards, _zero_rows(table, len(ids)))


def _own_ids(table: Table, offset: int, size: int, heartbeat: Heartbeat) -> Iterator[np.ndarray]:
    """Yields, in pieces, those ids of a feature whose rows lie in this shard of the table."""
    own = range((table.shard - offset) % table.shards, size, table.shards)
    for piece in arrays.pieces(len(own), table.state.shape[1] * table.shards):
        yield own.start + own.step * np.arange(piece.start, piece.stop, dtype=np.int64)
        heartbeat()


def _zero_rows(table: Table, count: int) -> np.ndarray:
    """Returns rows with weights of zero and cold slots."""
    return np.tile(np.repeat(np.array([0, *table.optimizer.slots.values()], np.float32), table.spec.dim), (count, 1))


def _carried(table: Table, parent: Bundle, stored: TableSpec, rows: np.ndarray, is_split: np.ndarray) -> np.ndarray:
    """Returns the state that these rows of the parent's table have in the new one.

    A split row gets cold slots, since the small steps of a well-known row would keep its parts from growing apart.
    """
    state, dim = _zero_rows(table, len(rows)), table.spec.dim
    known = np.hstack([parent.array(stored, part).take(rows) for part in stored.parts])
    state[:, :dim] = known[:, :dim]
    state[~is_split, : known.shape[1]] = known[~is_split]
    if stored.optimizer != table.spec.optimizer or is_split.any():
        return np.hstack(table.optimizer.adopted(np.hsplit(state, len(table.parts))))
    return state
