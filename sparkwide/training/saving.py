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
from sparkwide.training.checkpoints import Checkpoint, CheckpointManifest, shard_name
from sparkwide.training.replica import Replica
from sparkwide.training.state import TrainState

LARGE_BYTES = 256 << 20
"""Smaller tables are written in a moment, so training waits for them."""


class _Shards(NamedTuple):
    digests: bytes
    are_finite: bool


class Saver:
    """Writes a replica's checkpoints. Each replica writes one shard, even of a table that it holds whole.

    After `reserve`, large tables are copied, and written while training goes on. A checkpoint counts once `finish` has
    written its manifest. All replicas must call `save` and `finish` at the same steps.
    """

    def __init__(self, replica: Replica, heartbeat: Heartbeat) -> None:
        self._replica, self._group, self._heartbeat = replica, replica.group, heartbeat
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._copies: Future[list[np.ndarray]] | None = None
        self._unfinished: tuple[TrainState, dict[str, np.ndarray], Future[_Shards]] | None = None

    @property
    def is_writing(self) -> bool:
        return self._unfinished is not None and not self._unfinished[2].done()

    def reserve(self) -> Future[list[np.ndarray]] | None:
        """Starts to set memory aside for copies of large tables, if the host has enough to spare.

        The memory is filled once in the background, because its first use costs far more than copying into it does.
        """
        training = self._replica.training
        # The other replicas may be on this host too, so there must be room for all their copies.
        if LARGE_BYTES <= training.layout.training_bytes(training.job.train) < host.spare_bytes() / 2:
            shapes = [(len(self._rows_of(table)), table.state.shape[1]) for table in self._replica.tables]
            self._copies = self._thread.submit(lambda: [np.ones(shape, np.float32) for shape in shapes])
        return self._copies

    def save(self, state: TrainState, *, waits: bool) -> None:
        self.finish()
        training, pieces = self._replica.training, list(map(self._pieces, self._replica.tables))
        folder = training.checkpoints.folder(state.step)
        waits |= training.layout.training_bytes(training.job.train) < LARGE_BYTES
        if self._copies and not waits:
            written = self._thread.submit(self._write, folder, list(map(_copied, pieces, self._copies.result())))
        else:
            (written := Future[_Shards]()).set_result(self._write(folder, pieces))
        self._unfinished = state, self._replica.layer_arrays(), written
        if waits:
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
        shards, folder = group.host_gather("checksums", own.digests), training.checkpoints.folder(state.step)
        if group.rank == 0:
            arrays.write_named(folder / LAYERS, layers)
            found = {LAYERS: checksum(folder / LAYERS)}
            for shard, joined in enumerate(shards):
                found |= zip(_names(self._replica.tables, shard), joined.hex(" ", 8).split(), strict=True)
            manifest = CheckpointManifest(fingerprint=training.lineage, shards=group.size, state=state, checksums=found)
            manifest.write(folder)
            training.checkpoints.prune()
        group.wait_for_all()

    def _rows_of(self, table: Table) -> range:
        return range(self._group.rank, table.rows, self._group.size)

    def _pieces(self, table: Table) -> Iterator[np.ndarray]:
        own = self._rows_of(table)
        for piece in arrays.pieces(len(own), table.state.shape[1]):
            yield table.copy_of(_array(own[piece.start : piece.stop]) // table.shards)
            self._heartbeat()

    def _write(self, folder: Location, tables: Sequence[Iterable[np.ndarray]]) -> _Shards:
        digests, are_finite = dict[str, Digest](), True
        for table, pieces in zip(self._replica.tables, tables, strict=True):
            names, header = _names([table], self._group.rank), arrays.header(len(self._rows_of(table)), table.spec.dim)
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
        return _Shards(b"".join(digest.digest() for digest in digests.values()), are_finite)


def _copied(pieces: Iterable[np.ndarray], room: np.ndarray) -> list[np.ndarray]:
    """Copies a table's pieces into `room`, and returns them as they lie there."""
    copies = [room[rows.start : rows.stop] for rows in arrays.pieces(*room.shape)]
    for copy, piece in zip(copies, pieces, strict=True):
        copy[:] = piece
    return copies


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
            rows = _array(own[piece.start : piece.stop])
            state = np.hstack([checkpoint.array(table.spec, part).read(rows) for part in table.parts])
            table.load(rows // table.shards, state)
            heartbeat()


def _array(rows: range) -> np.ndarray:
    return np.arange(rows.start, rows.stop, rows.step, dtype=np.int64)
