"""Saves a replica's state to a checkpoint, and restores it from one."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from sparkwide import host
from sparkwide.errors import TrainingError
from sparkwide.models.bundle import LAYERS
from sparkwide.models.table import Table
from sparkwide.storage import arrays
from sparkwide.storage.checksums import Digest, Heartbeat, checksum
from sparkwide.storage.location import Location
from sparkwide.training.checkpoints import Checkpoint, CheckpointManifest, changed_rows_name, shard_name
from sparkwide.training.replica import Replica
from sparkwide.training.snapshots import Snapshot
from sparkwide.training.state import TrainState

LARGE_BYTES = 256 << 20
"""Smaller tables are written in a moment, so training waits for them."""
_MOST_CHANGED_SHARE = 0.25  # Once more than this has changed, a checkpoint is whole again, and becomes the next base.


class _Content(NamedTuple):
    """What a replica writes of one table."""

    pieces: Iterable[np.ndarray]
    changed_rows: np.ndarray | None = None
    """The table rows that the pieces hold, or None if they hold all of the replica's."""


class _Shard(NamedTuple):
    checksums: list[str]
    are_finite: bool


class Saver:
    """Writes a replica's checkpoints. Each replica writes one shard, even of a table that it holds whole.

    After `reserve`, large tables are copied, and written while training goes on. If few of their rows have changed
    since the last whole checkpoint, only those are written. A checkpoint counts once `finish` has written its manifest.
    All replicas must call `save` and `finish` at the same steps.
    """

    def __init__(self, replica: Replica, heartbeat: Heartbeat) -> None:
        self._replica, self._group, self._heartbeat = replica, replica.group, heartbeat
        self._bytes = replica.training.layout.training_bytes(replica.training.job.train)
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._snapshots: Future[list[Snapshot]] | None = None
        self._last_whole_step = 0
        self._unfinished: tuple[TrainState, dict[str, np.ndarray], Future[_Shard]] | None = None

    @property
    def is_writing(self) -> bool:
        return self._unfinished is not None and not self._unfinished[2].done()

    def reserve(self) -> None:
        """Starts to set memory aside for snapshots, if the tables are large and the host has enough to spare."""
        # The other replicas may be on this host too, so there must be room for all their snapshots.
        if LARGE_BYTES <= self._bytes < host.spare_bytes() / 2:
            shapes = [(len(self._rows_of(table)), table.state.shape[1]) for table in self._replica.tables]
            self._snapshots = self._thread.submit(lambda: [Snapshot(*shape) for shape in shapes])

    def save(self, state: TrainState, *, waits: bool) -> None:
        self.finish()
        folder, contents = self._replica.training.checkpoints.folder(state.step), self._contents(state.step)
        if self._snapshots:
            written = self._thread.submit(self._write, folder, contents)
        else:
            (written := Future[_Shard]()).set_result(self._write(folder, contents))
        self._unfinished = state, self._replica.layer_arrays(), written
        if waits or self._bytes < LARGE_BYTES:
            self.finish()

    def finish(self) -> None:
        """Waits for the shards of the last checkpoint, if it is unfinished, and writes its layers and its manifest."""
        if self._unfinished is None:
            return
        (state, layers, written), self._unfinished = self._unfinished, None
        group, training, own = self._group, self._replica.training, written.result()
        is_finite = own.are_finite and all(np.isfinite(array).all() for array in layers.values())
        if group.host_sum("not finite", [not is_finite]).any():
            raise diverged(state.step, "The weights")
        shards = group.host_texts("checksums", " ".join(own.checksums))
        if group.rank == 0:
            folder, is_whole = training.checkpoints.folder(state.step), state.step == self._last_whole_step
            arrays.write_named(folder / LAYERS, layers)
            found = {LAYERS: checksum(folder / LAYERS)}
            for shard, joined in enumerate(shards):
                names = [*_names(self._replica.tables, shard), *[changed_rows_name(shard)] * (not is_whole)]
                found |= zip(names, joined.split(), strict=True)
            base = None if is_whole else self._last_whole_step
            CheckpointManifest(
                fingerprint=training.lineage, shards=group.size, state=state, checksums=found, base=base
            ).write(folder)
            training.checkpoints.prune()
        group.wait_for_all()

    def _rows_of(self, table: Table) -> range:
        return range(self._group.rank, table.rows, self._group.size)

    def _pieces(self, table: Table) -> Iterator[np.ndarray]:
        own = self._rows_of(table)
        for piece in arrays.pieces(len(own), table.state.shape[1]):
            yield table.copy_of(_array(own[piece.start : piece.stop]) // table.shards)
            self._heartbeat()

    def _contents(self, step: int) -> list[_Content]:
        """Updates the snapshots, and agrees with the other replicas on whether this checkpoint is whole."""
        group, tables = self._group, self._replica.tables
        snapshots = self._snapshots.result() if self._snapshots else []
        for snapshot, table in zip(snapshots, tables, strict=False):
            snapshot.update(self._pieces(table))
        few_changed = sum(x.changed_bytes for x in snapshots) < _MOST_CHANGED_SHARE * sum(x.bytes for x in snapshots)
        if group.host_max("whole", [not few_changed]).any():
            self._last_whole_step = step
            return list(map(_Content, map(Snapshot.whole, snapshots) if snapshots else map(self._pieces, tables)))
        changes = map(Snapshot.changes, snapshots)
        return [_Content(pieces, (indices * group.size + group.rank).astype(np.int32)) for indices, pieces in changes]

    def _write(self, folder: Location, contents: Sequence[_Content]) -> _Shard:
        digests, changed_rows, are_finite = dict[str, Digest](), dict[str, np.ndarray](), True
        for table, (pieces, changed) in zip(self._replica.tables, contents, strict=True):
            changed_rows |= {} if changed is None else {table.spec.name: changed}
            header = arrays.header(len(self._rows_of(table) if changed is None else changed), table.spec.dim)
            names = _names([table], self._group.rank)
            digests |= {name: Digest(header) for name in names}
            with ExitStack() as files:
                sinks = [files.enter_context((folder / name).create()) for name in names]
                for sink in sinks:
                    sink.write(header)
                for rows in pieces:
                    are_finite &= bool(np.isfinite(rows).all())
                    for name, sink, part in zip(names, sinks, np.split(rows, len(sinks), axis=1), strict=True):
                        sink.write(content := np.ascontiguousarray(part).data.cast("B"))
                        sink.flush()  # Otherwise the pieces that wait for their upload pile up in memory.
                        digests[name].update(content)
                    self._heartbeat()
        checksums = [digest.hexdigest() for digest in digests.values()]
        if changed_rows:
            arrays.write_named(file := folder / changed_rows_name(self._group.rank), changed_rows)
            checksums.append(checksum(file))
        return _Shard(checksums, are_finite)


def _names(tables: list[Table], shard: int) -> list[str]:
    return [shard_name(table.spec, part, shard) for table in tables for part in table.parts]


def diverged(step: int, what: str) -> TrainingError:
    return TrainingError(
        f"{what} turned NaN or infinite at step {step}. Any earlier checkpoint is kept. "
        "Lower the learning_rate, or set clip_norm, under [optimizer]."
    )


def restore(replica: Replica, checkpoint: Checkpoint, heartbeat: Heartbeat) -> None:
    replica.load_layers(arrays.read_named(checkpoint.layers))
    for table in replica.tables:
        own = range(table.shard, table.rows, table.shards)
        for piece in arrays.pieces(len(own), table.state.shape[1] * table.shards):
            rows = own[piece.start : piece.stop]
            state = np.hstack([checkpoint.read(table.spec, part, rows) for part in table.parts])
            table.load(_array(rows) // table.shards, state)
            heartbeat()


def _array(rows: range) -> np.ndarray:
    return np.arange(rows.start, rows.stop, rows.step, dtype=np.int64)
