"""Copies a checkpoint's tables into a bundle, in pieces. The replicas share the files, and all must make each call."""

import json
from collections.abc import Iterator

import numpy as np

from sparkwide.errors import DataError
from sparkwide.models.bundle import table_file
from sparkwide.models.layout import TableSpec
from sparkwide.progress import Listener
from sparkwide.storage import arrays
from sparkwide.storage.checksums import checksum
from sparkwide.storage.location import Location
from sparkwide.training.checkpoints import Checkpoint
from sparkwide.training.replica import Replica


def refuse_if_damaged(replica: Replica, checkpoint: Checkpoint, listener: Listener) -> None:
    group = replica.group
    own = checkpoint.damage(listener.heartbeat, share=slice(group.rank, None, group.size))
    with listener.waiting():
        how = next(filter(None, group.host_texts("damage", own or "")), None)
    if how:
        raise DataError(f"The checkpoint's file {how}, so no model is published. Run again to use an earlier one.")


def export_tables(
    replica: Replica, checkpoint: Checkpoint, listener: Listener, draft: Location | None = None
) -> dict[str, str]:
    """Writes the tables into the first replica's `draft`, and returns all their files' checksums by path."""
    training, group, layout = replica.training, replica.group, replica.training.layout
    with listener.waiting():
        draft = Location(group.host_texts("draft", draft.uri if draft else "")[0])

    def blocks(table: TableSpec, part: str) -> Iterator[np.ndarray]:
        optimizer = training.table_optimizer(table)
        needed = (part, *optimizer.passing_slots) if part == "weights" else (part,)
        for rows in arrays.pieces(layout.rows(table), table.dim):
            listener.heartbeat()
            state = {name: checkpoint.read(table, name, rows) for name in needed}
            yield optimizer.serving_weights(state, checkpoint.state.step) if part == "weights" else state[part]

    largest_first = sorted(layout.tables, key=lambda table: -layout.rows(table) * table.dim)
    files, own = [(table, part) for table in largest_first for part in table.parts], {}
    for table, part in files[group.rank :: group.size]:
        arrays.write_array(file := table_file(draft, table, part), layout.rows(table), table.dim, blocks(table, part))
        own[file.relative_to(draft)] = checksum(file, listener.heartbeat)
    with listener.waiting():
        found = group.host_texts("exported", json.dumps(own))
    return {name: digest for each in found for name, digest in json.loads(each).items()}
