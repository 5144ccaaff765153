"""Implements `sparkwide export`, which writes one ONNX model and a description of its inputs.

The model holds the encoder, the tables and the network. ONNX has no XXH64, so the client must hash the values.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import onnx
import pyarrow as pa
from onnx import helper, numpy_helper
from pydantic import Field

from sparkwide.dataset.batch import Block
from sparkwide.encodings.graph import FLOAT, Graph
from sparkwide.errors import JobError
from sparkwide.inference.portable_inputs import RULES, Input, examples_for, inputs_of
from sparkwide.inference.portable_state import CATALOGUE_RULES, STATE_RULES, State, export_catalogue, export_state
from sparkwide.inference.predictor import NOT_FINITE, Predictor
from sparkwide.models.backend import tf
from sparkwide.models.bundle import NETWORK, SAVED_MODEL, Bundle
from sparkwide.models.gathering import gathers_of
from sparkwide.models.runtime import load_saved_model, onnx_runner, to_onnx
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.storage.publishing import check_target, publishing

MODEL = "model.onnx"
_LARGEST_FILE = 1_900_000_000  # A protocol buffer holds at most 2 GiB.
_SMALL_CONSTANT, _PIECE = 1 << 10, 1 << 24


class Description(Manifest):
    """The file that tells a client how to make the exported model's inputs and read its output."""

    FILE: ClassVar[str] = "inputs.json"

    model_id: str
    rules: dict[str, str]
    """The instructions by which a client makes each kind of input."""
    derive: dict[str, str]
    """The Spark SQL expression of each column that a client must compute first."""
    state: list[State] = Field(default_factory=list)
    """The files from which a client makes the columns of joins, aggregates and histories, in the order to do so."""
    catalogue: dict[str, Any] | None = None
    """For retrieval, the file of the items' vectors, and the weights that its rules refer to."""
    inputs: list[Input]
    outputs: list[str]
    """The label or class that each position of the output `prediction` stands for."""
    examples: list[dict[str, Any]]


def export_model(bundle: Bundle, folder: Location, largest_file: int = _LARGEST_FILE) -> None:
    if bundle.root.is_within(folder):
        raise JobError(f"The model lies in {folder}, which export replaces. Choose another --output.")
    check_target(folder, Description.FILE)
    predictor, encoder = Predictor(bundle), bundle.encoder
    inputs, network, graph = inputs_of(encoder), _network(predictor.bundle), Graph()
    _encode(graph, predictor, inputs, {x.name for x in network.graph.input})
    wanted = ("user",) if encoder.target.RECOMMENDS else ("prediction", "logits")
    outputs, first_after = [x for x in network.graph.output if x.name in wanted], len(graph.nodes)
    for name in (x.name for x in outputs):
        found = f"network/{name}"
        overflows = graph("Or", graph("IsNaN", found), graph("IsInf", found))
        graph("Identity", graph.refusing(overflows, f"A row {NOT_FINITE}", found), output=name)
    is_large = sum(x.nbytes for x in graph.constants.values()) + network.ByteSize() > largest_file
    with publishing(folder, Description.FILE) as draft:
        network = onnx.compose.add_prefix(network, "network/")
        nodes = [helper.make_node(x.operator, x.inputs, [x.output], **x.attributes) for x in graph.nodes]
        nodes[first_after:first_after] = network.graph.node
        shapes = [
            helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(np.dtype(x.type)), x.shape)
            for x in inputs
        ]
        constants = [*_tensors(graph, draft if is_large else None), *network.graph.initializer]
        whole = helper.make_graph(nodes, bundle.model_id, shapes, outputs, constants)
        model = helper.make_model(whole, opset_imports=network.opset_import, ir_version=network.ir_version)
        (draft / MODEL).write_bytes(model.SerializeToString())
        state = list(export_state(predictor.completer, draft))
        catalogue = export_catalogue(predictor.recommender, draft) if encoder.target.RECOMMENDS else None
        Description(
            model_id=bundle.model_id,
            rules=RULES | (STATE_RULES if state else {}) | (CATALOGUE_RULES if catalogue else {}),
            catalogue=catalogue,
            state=state,
            derive=encoder.derive,
            inputs=inputs,
            outputs=[f"{t.column}={x}" if t.classes else t.column for t in encoder.targets for x in t.classes or [""]],
            examples=list(_examples(predictor, inputs)),
        ).write(draft)


def _network(bundle: Bundle) -> onnx.ModelProto:
    if NETWORK in bundle.manifest.sizes:
        return onnx.load_from_string((bundle.root / NETWORK).read_bytes())
    loaded = load_saved_model((bundle.root / SAVED_MODEL).path)
    specs = (signature := loaded.signatures["with_tables"]).structured_input_signature[1]
    try:
        function = tf.function(lambda *arrays: signature(**dict(zip(specs, arrays, strict=True))), autograph=False)
        onnx_runner(converted := to_onnx(function, list(specs.values())))
    except Exception as error:
        raise JobError(f"ONNX cannot express this network ({error!s:.300}). Serve its saved_model.") from None
    return onnx.load_from_string(converted)


def _encode(graph: Graph, predictor: Predictor, inputs: list[Input], wanted: set[str]) -> None:
    """Adds the graph nodes that turn the client's inputs into the network's inputs."""
    encoder, tokens = predictor.encoder, {name: x.name for x in inputs if x.kind != "weights" for name in x.features}
    weights = {name: x.name for x in inputs if x.kind == "weights" for name in x.features}
    layout, rows = predictor.bundle.manifest.layout, graph("Shape", inputs[0].name, end=1)
    stored = {
        f.name: f.portable(graph, tokens[f.name], predictor.vocabularies) for f in encoder.features if not f.of_item
    }
    for feature in (
        f for f in encoder.features if f.of_item
    ):  # Only the user's tower is exported, so any value will do.
        zeros = np.zeros((1, 1 if feature.has_ids else feature.width), np.int32 if feature.has_ids else np.float32)
        stored[feature.name] = weights[feature.name] = graph("Expand", zeros, graph("Concat", rows, [1], axis=0))
    fed = {f.stored: stored[f.name] for f in (*encoder.lists, *encoder.vectors)}
    fed |= {f.stored_values: graph("Cast", weights[f.name], to=FLOAT) for f in encoder.lists if f.stored_values}
    fed |= {f"table_{name}": graph.constant(table) for name, table in predictor.tables.items()}
    for gather in (x for x in gathers_of(encoder, layout) if x.name in wanted):
        offsets = np.array([layout.spaces[gather.table.space].offsets[f.name] for f in gather.features], np.int32)
        ids = [stored[f.name] if f.is_list else graph("Reshape", stored[f.name], [-1, 1]) for f in gather.features]
        known = graph("Max", graph("Concat", *ids, axis=1), np.int32(0))  # The network ignores the rows of padding.
        fed[gather.name] = graph("Gather", fed[f"table_{gather.table.name}"], graph("Add", known, offsets))
    for name, features, kind in (("ids", encoder.scalars, np.int32), ("numbers", encoder.numbers, np.float32)):
        columns = [graph("Reshape", stored[f.name], [-1, 1]) for f in features]
        none = graph("Expand", np.zeros((1, 0), kind), graph("Concat", rows, [0], axis=0))
        fed[name] = graph("Concat", *columns, axis=1) if columns else none
    for name in sorted(wanted):
        graph("Identity", fed[name], output=f"network/{name}")


def _tensors(graph: Graph, folder: Location | None) -> Iterator[onnx.TensorProto]:
    """Yields the graph's constants. With a `folder`, each large one is written to a file there, in pieces."""
    for number, (name, array) in enumerate(graph.constants.items()):
        if folder is None or array.nbytes < _SMALL_CONSTANT:
            yield numpy_helper.from_array(array, name)
            continue
        with (file := folder / f"{MODEL}.{number}.data").create() as sink:
            for start in range(0, array.size, _PIECE):
                sink.write(array.reshape(-1)[start : start + _PIECE].tobytes())
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=file.name)
        yield tensor


def _examples(predictor: Predictor, inputs: list[Input]) -> Iterator[dict[str, Any]]:
    """Yields example rows, each with the inputs that a client should make from it and the expected prediction."""
    encoder = predictor.encoder
    for row in examples_for(encoder, predictor.vocabularies):
        ((_, columns),) = predictor.completed(row, encoder.scoring_columns)
        stored = predictor.encode(columns)
        block = Block.of(encoder, stored)
        (prediction,) = (
            predictor.vectors("user", block) if encoder.target.RECOMMENDS else predictor.predict(block)
        ).tolist()
        passed = {x.name: pa.array(x.of(encoder, columns).ravel(), from_pandas=True).to_pylist() for x in inputs}
        yield {"row": row, "inputs": passed, "prediction": prediction}
