"""Runs a bundle's network, which maps the arrays of `Gatherer.inputs` to `prediction` and `logits`."""

import mmap
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from sparkwide import forking, host
from sparkwide.dataset.batch import Batch, Block
from sparkwide.encodings.encoder import Encoder
from sparkwide.models.backend import tf
from sparkwide.models.layout import Layout, TableSpec

Arrays = Mapping[str, np.ndarray]
Runner = Callable[[Arrays], Arrays]

OPSET = 18
# Without this flag, Linux may refuse a memory map that is larger than its memory.
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0


def vectors_of(name: str, block: Block, least_widths: Mapping[str, int], run: Callable[[Batch], Arrays]) -> np.ndarray:
    """Returns one of a network's further outputs for all the rows of a block."""
    found = np.empty((len(block), 0), np.float32)
    for rows, batch in block.batches(least_widths, slots=1 << 16):
        vectors = run(batch)[name]
        found = found if found.size else np.empty((len(block), vectors.shape[1]), np.float32)
        found[rows] = vectors
    return found


def sparse_tables(
    encoder: Encoder,
    layout: Layout,
    batch: Batch,
    read: Callable[[TableSpec, np.ndarray], np.ndarray],
    spare_rows: int = 0,
) -> dict[str, np.ndarray]:
    """Returns tables that are zero except in the rows that `batch` reads. Only those rows take memory."""
    tables = {}
    for table in layout.tables:
        rows = np.unique(np.concatenate([x.ravel() for x in layout.spaces[table.space].indices(encoder, batch, np, 0)]))
        size = 4 * (layout.rows(table) + spare_rows) * table.dim
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        tables[table.name] = np.frombuffer(pages, np.float32).reshape(-1, table.dim)
        tables[table.name][rows] = read(table, rows)
    return tables


def onnx_runner(model: str | bytes) -> Runner:
    """Returns a function that runs the model in ONNX Runtime.

    It starts no threads, so any number of threads may call it, and it survives a fork.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    inputs, outputs = ([x.name for x in ends] for ends in (session.get_inputs(), session.get_outputs()))
    return lambda arrays: dict(zip(outputs, session.run(outputs, {x: arrays[x] for x in inputs}), strict=True))


def load_saved_model(folder: str, hide_gpus: bool = False) -> Any:
    forking.refuse_if_forked()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with host.importing():
        # CUDA_VISIBLE_DEVICES is not used, because a worker that this process starts later would inherit it.
        if hide_gpus:
            with suppress(RuntimeError):  # This fails if TensorFlow is running already.
                tf.config.set_visible_devices([], "GPU")
        with tf.device("/CPU:0"):
            return tf.saved_model.load(folder)


def tensorflow_runner(loaded: Any) -> Runner:
    inputs = [spec.name for spec in tf.nest.flatten(loaded.signatures["with_tables"].structured_input_signature)]

    def tensor(name: str, array: np.ndarray) -> Any:
        return (
            tf.experimental.dlpack.from_dlpack(array.__dlpack__()) if name.startswith("table_") else tf.constant(array)
        )

    def run(arrays: Arrays) -> Arrays:
        forking.refuse_if_forked()
        with tf.device("/CPU:0"):
            outputs = loaded.signatures["with_tables"](**{name: tensor(name, arrays[name]) for name in inputs})
        return {name: output.numpy() for name, output in outputs.items()}

    return run


def to_onnx(function: Any, specs: list[Any]) -> bytes:
    """Converts a `tf.function` to a serialized ONNX model, whose inputs take their names from `specs`."""
    import onnx
    import tf2onnx
    from tf2onnx.onnx_opset.controlflow import Select

    def erfc(graph: Any, node: Any, *_: Any) -> None:  # GELU needs erfc, and ONNX has only erf.
        one, erf = graph.make_const(f"{node.name}/one", np.ones((), np.float32)), graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])

    def select(graph: Any, node: Any, *_: Any) -> None:
        """Converts a selection between floats to ONNX's Where.

        By default tf2onnx multiplies both branches by masks, so an infinity in the unused one gives NaN.
        """
        if graph.get_dtype(node.output[0]) == onnx.TensorProto.FLOAT:
            node.type = "Where"
        else:
            Select.version_9(graph, node)

    # Otherwise tf2onnx copies the whole graph before each of its passes, which takes longer than the passes do.
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "FALSE")
    handlers: dict[str, Any] = {"Erfc": (erfc, []), "SelectV2": (select, [])}
    model, _ = tf2onnx.convert.from_function(function, specs, opset=OPSET, custom_op_handlers=handlers)
    return bytes(model.SerializeToString())
