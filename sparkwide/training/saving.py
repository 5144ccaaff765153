"""Saves a replica's state to a checkpoint, and restores it from one."""

from contextlib import ExitStack

import numpy as np

from sparkwide.errors import TrainingError
from sparkwide.models.bundle import LAYERS
from sparkwide.models.table import Table
from sparkwide.storage import arrays
from sparkwide.storage.checksums import Digest, Heartbeat, checksum
from sparkwide.training.checkpoints import Checkpoint, CheckpointManifest, shard_name
from sparkwide.training.replica import Replica
from sparkwide.training.state import TrainState


def save(replica: Replica, state: TrainState, heartbeat: Heartbeat) -> None:
    """Writes a checkpoint, with the manifest last. Each replica writes one shard, even of a table it holds whole."""
    group, training = replica.group, replica.training
    folder, layers = training.checkpoints.folder(state.step), replica.layer_arrays()
    finite = all(np.isfinite(array).all() for array in layers.values())
    digests: dict[str, Digest] = {}
    for table in replica.tables:
        own, names = range(group.rank, table.rows, group.size), _names([table], group.rank)
        header = arrays.header(len(own), table.spec.dim)
        digests |= {name: Digest(header) for name in names}
        with ExitStack() as files:
            sinks = [files.enter_context((folder / name).create()) for name in names]
            for sink in sinks:
                sink.write(header)
            for piece in arrays.pieces(len(own), table.state.shape[1]):
                rows = table.copy_of(_array(own[piece.start : piece.stop]) // table.shards)
                finite &= bool(np.isfinite(rows).all())
                for name, sink, part in zip(names, sinks, np.split(rows, len(sinks), axis=1), strict=True):
                    sink.write(content := np.ascontiguousarray(part).data.cast("B"))
                    sink.flush()  # Otherwise the pieces that wait for their upload pile up in memory.
                    digests[name].update(content)
                heartbeat()
    if group.host_sum("not finite", [not finite]).any():
        raise diverged(state.step, "The weights")
    shards = group.host_gather("checksums", b"".join(digest.digest() for digest in digests.values()))
    if group.rank == 0:
        arrays.write_named(folder / LAYERS, layers)
        checksums = {LAYERS: checksum(folder / LAYERS)}
        for shard, joined in enumerate(shards):
            checksums |= zip(_names(replica.tables, shard), joined.hex(" ", 8).split(), strict=True)
        manifest = CheckpointManifest(fingerprint=training.lineage, shards=group.size, state=state, checksums=checksums)
        manifest.write(folder)
        training.checkpoints.prune()
    group.wait_for_all()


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
