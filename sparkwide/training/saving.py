"""Saves a replica's state to a checkpoint, and loads it from a checkpoint or from an earlier model."""

from contextlib import ExitStack

import numpy as np

from sparkwide.dataset.encoded import Encoded
from sparkwide.errors import JobError, TrainingError
from sparkwide.models.bundle import LAYERS, Bundle
from sparkwide.models.layout import TableSpec
from sparkwide.models.table import EmbeddingTable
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
                rows = table.read(_array(own[piece.start : piece.stop]) // table.shards).numpy()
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


def _names(tables: list[EmbeddingTable], shard: int) -> list[str]:
    return [shard_name(table.spec, part, shard) for table in tables for part in table.parts]


def diverged(step: int, what: str) -> TrainingError:
    return TrainingError(
        f"{what} turned NaN or infinite at step {step}. Any earlier checkpoint is kept. "
        "Lower the learning_rate, or set clip_norm, under [optimizer]."
    )


def restore(replica: Replica, checkpoint: Checkpoint, heartbeat: Heartbeat) -> None:
    replica.load_layers(arrays.read_named(checkpoint.layers))
    for table in replica.tables:
        _copy_rows(table, checkpoint, table.spec, range(table.rows), 0, heartbeat)


def warm_start(replica: Replica, parent: Bundle, heartbeat: Heartbeat) -> None:
    """Loads the parent model's weights and optimizer state into the replica.

    Ids are local to their feature, so each feature's rows move as one block to its new offset.
    """
    training, earlier = replica.training, parent.manifest
    stored = arrays.read_named(parent.layers)
    shapes = [
        {name: array.shape for name, array in layers.items()}
        for layers in (stored, replica.for_a_bundle(replica.layer_arrays(), 1))
    ]
    if changed := sorted(shapes[0].items() ^ shapes[1].items()):
        raise JobError(
            f"The layer {changed[0][0].rpartition(':')[0]} differs from init_from's. Undo that, or start cold."
        )
    replica.load_layers(stored)
    for name, (_, part) in replica.model.parameters.items():
        if part and earlier.optimizer[part] != getattr(training.job.optimizer, part).model_dump(mode="json"):
            variables = replica.layers[name]
            for variable, value in zip(variables, replica.optimizers[name].adopted(variables), strict=True):
                variable.assign(value)
    for table in replica.tables:
        offsets = training.layout.spaces[table.spec.space].offsets
        for offset, name in {offset: name for name, offset in offsets.items()}.items():
            before = earlier.layout.table_of(name, wide=table.spec.is_wide)
            assert before, "check_continuation has compared the layouts"
            shift = earlier.layout.spaces[before.space].offsets[name] - offset
            rows = range(offset, offset + earlier.encoder.by_name[name].size)
            _copy_rows(table, parent, before, rows, shift, heartbeat, offset + _reassigned_ids(training.encoded, name))


def _reassigned_ids(encoded: Encoded, name: str) -> np.ndarray:
    """Returns the ids that this run gave to new values.

    Such an id may have belonged to a value that was dropped, whose weights the new value must not inherit.
    """
    owner = encoded.encoder.by_name[encoded.encoder.by_name[name].owner]
    if not owner.has_vocabulary:
        return np.empty(0, np.int32)
    vocabulary = encoded.vocabularies.read(owner.name, ["id", "first_run"])
    return vocabulary["id"].to_numpy()[vocabulary["first_run"].to_numpy() == encoded.encoder.run]


def _copy_rows(
    table: EmbeddingTable,
    source: Checkpoint | Bundle,
    stored: TableSpec,
    rows: range,
    shift: int,
    heartbeat: Heartbeat,
    skip: np.ndarray | None = None,
) -> None:
    own = rows[(table.shard - rows.start) % table.shards :: table.shards]
    for piece in arrays.pieces(len(own), table.state.shape[1] * table.shards):
        indices = _array(own[piece.start : piece.stop])
        if skip is not None:
            indices = indices[~np.isin(indices, skip)]
        parts = table.parts if isinstance(source, Checkpoint) else stored.parts
        values = np.hstack([source.array(stored, part).read(indices + shift) for part in parts])
        values = np.pad(values, [(0, 0), (0, table.state.shape[1] - values.shape[1])])
        if stored.optimizer != table.spec.optimizer:
            values = np.hstack(table.optimizer.adopted(np.hsplit(values, len(table.parts))))
        table.load(indices // table.shards, values)
        heartbeat()


def _array(rows: range) -> np.ndarray:
    return np.arange(rows.start, rows.stop, rows.step, dtype=np.int64)
