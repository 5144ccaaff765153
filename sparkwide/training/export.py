"""Exports a checkpoint as a bundle."""

import tempfile
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf import json_format

from sparkwide.dataset.batch import Block
from sparkwide.dataset.encoded import FOR_THE_BUNDLE, Summary, damaged
from sparkwide.models import bundle
from sparkwide.models.bundle import BundleManifest
from sparkwide.models.gathering import Gatherer
from sparkwide.models.model import DenseModel
from sparkwide.models.runtime import onnx_runner, sparse_tables, tensorflow_runner, to_onnx, vectors_of
from sparkwide.progress import Listener
from sparkwide.retrieval.indexing import write_recommender
from sparkwide.storage import arrays
from sparkwide.storage.checksums import checksums
from sparkwide.storage.location import Location
from sparkwide.storage.publishing import publishing
from sparkwide.training import signatures
from sparkwide.training.checkpoints import Checkpoint
from sparkwide.training.plan import Training, feature_keys
from sparkwide.training.replica import Replica
from sparkwide.training.table_export import export_tables

_TRIAL_ROWS = 64


def export(
    replica: Replica,
    checkpoint: Checkpoint,
    listener: Listener,
    show_graph: Callable[[tf.Graph], None] | None,
) -> str:
    """Writes the bundle from a checkpoint, and returns the new model's id. The other replicas call `export_tables`."""
    training, step, heartbeat = replica.training, checkpoint.state.step, listener.heartbeat
    job, data, layout, parent = training.job, training.encoded.manifest, training.layout, training.parent

    with ExitStack() as moving, publishing(training.output) as draft, tf.device("/CPU:0"):
        model = DenseModel(job.model, data.encoder, layout, job.seed)
        layers = replica.for_a_bundle(arrays.read_named(checkpoint.layers), step)
        for name, parameter in model.parameters.items():
            parameter.variable.assign(layers[f"{name}:0"])
        signatures.save_model(model, with_tables := signatures.with_tables(model), draft)
        graph = with_tables.get_concrete_function().graph
        (draft / "graph.json").write_bytes(json_format.MessageToJson(graph.as_graph_def(), indent=0).encode())
        (draft / "summary.txt").write_bytes(_summary(shapes(model)).encode())
        if show_graph:
            show_graph(graph)
        table_checksums = export_tables(replica, checkpoint, listener, draft)
        with listener.waiting():
            _add_onnx(training, signatures.with_rows(model), with_tables, draft, listener)
            if data.encoder.target.RECOMMENDS:
                _add_catalogue(training, draft, listener)
        arrays.write_named(bundle.layers_file(draft), layers)
        with listener.waiting():
            for folder in FOR_THE_BUNDLE:
                (training.encoded.root / folder).copy_to(draft / folder)
        found = checksums(draft, heartbeat=heartbeat, known=table_checksums)
        for name, wanted in data.checksums.items():
            if name.startswith(FOR_THE_BUNDLE) and found.get(name) != wanted:
                raise damaged(training.encoded.root / name, "has changed" if name in found else "is missing")
        manifest = BundleManifest(
            model_id=training.fingerprint[:6] + uuid.uuid4().hex[:6],
            fingerprint=training.fingerprint,
            encoded=data.fingerprint,
            parent=data.parent,
            steps=step + (parent.manifest.steps if parent else 0),
            encoder=data.encoder,
            layout=layout,
            model=job.model.model_dump(mode="json"),
            optimizer=job.optimizer.model_dump(mode="json"),
            train=job.train.learning(),
            feature_keys=feature_keys(job, data.encoder),
            data=Summary(**{key: getattr(data, key) for key in Summary.model_fields}),
            sizes=bundle.file_sizes(draft),
            checksums=found,
        )
        manifest.write(draft)
        # On an object store, leaving this block copies every file to its final location, which may take long.
        moving.enter_context(listener.waiting())
    return manifest.model_id


def shapes(model: DenseModel) -> dict[str, list[int]]:
    tables = {table.name: [model.layout.rows(table), table.dim] for table in model.layout.tables}
    return tables | {name: parameter.variable.shape.as_list() for name, parameter in model.parameters.items()}


def _summary(shapes: dict[str, list[int]]) -> str:
    lines = [(name, " × ".join(map(str, shape)), int(np.prod(shape))) for name, shape in shapes.items()]
    lines.append(("total", "", sum(count for *_, count in lines)))
    return "".join(f"{name:<44}{shape:>20}{count:>18,}\n" for name, shape, count in lines)


def _add_onnx(training: Training, with_rows: Any, with_tables: Any, root: Location, listener: Listener) -> None:
    """Writes the network as ONNX, but only if ONNX Runtime gives the same results as TensorFlow.

    The two are compared on a few training rows, with tables of small random values.
    """
    encoded, layout, random = training.encoded, training.layout, np.random.default_rng(0)
    block = Block.of(encoded.encoder, encoded.sample("train", _TRIAL_ROWS))
    _, batch = next(block.batches(layout.least_widths(encoded.encoder)))
    tables = sparse_tables(
        encoded.encoder, layout, batch, lambda table, rows: random.normal(0, 0.1, (len(rows), table.dim))
    )
    inputs = Gatherer(encoded.encoder, layout).inputs(tables, batch)
    try:
        network = to_onnx(with_rows, with_rows.input_signature)
        wanted = tensorflow_runner(SimpleNamespace(signatures={"with_tables": with_tables.get_concrete_function()}))(
            inputs
        )
        np.testing.assert_allclose(
            onnx_runner(network)(inputs)["logits"], wanted["logits"], 1e-3, 1e-3 * wanted["logits"].std() + 1e-5
        )
    except Exception as error:  # A user's network may contain any operation.
        listener.say(f"ONNX Runtime cannot run this network, so predictions will need TensorFlow: {error!s:.300}")
    else:
        (root / bundle.NETWORK).write_bytes(network)


def _add_catalogue(training: Training, root: Location, listener: Listener) -> None:
    encoder, layout, network = (
        training.encoded.encoder,
        training.layout,
        onnx_runner((root / bundle.NETWORK).read_bytes()),
    )
    least, gatherer = layout.least_widths(encoder), Gatherer(encoder, layout)
    with tempfile.TemporaryDirectory() as scratch:
        local, tables = root if root.is_local else Location.of(scratch), {}
        for table in layout.tables:
            if not (file := bundle.table_file(local, table, "weights")).exists():
                bundle.table_file(root, table, "weights").copy_to(file)
            tables[table.name] = np.load(file.path, mmap_mode="c")

        def tower(name: str, rows: pa.RecordBatch) -> np.ndarray:
            block = Block.of(encoder, rows)
            return vectors_of(name, block, least, lambda batch: network(gatherer.inputs(tables, batch)))

        recommender = write_recommender(
            training.encoded, tower, training.parent.root if training.parent else None, root
        )
    if effort := recommender.manifest.effort:
        listener.say(f"The index finds {effort.recall:.1%} of a user's exact top 100.")
