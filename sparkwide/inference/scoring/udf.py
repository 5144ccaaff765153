"""The model as a Spark function. Only features cross into Python, so other columns keep their types and values."""

import os
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Accumulator, AccumulatorParam
from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkwide.dataset.batch import Block
from sparkwide.dataset.profile import tally
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import NUMERICAL
from sparkwide.inference.predictor import Predictor, shared_predictor
from sparkwide.models.bundle import Bundle
from sparkwide.sources import source

SETTINGS = source.SETTINGS | {"spark.sql.execution.arrow.maxRecordsPerBatch": "32768"}

_NULL = -(2**63)  # pandas would turn a 64-bit column with nulls into floats

Tallies = Accumulator[np.ndarray]
"""Adds up `profile.tally` over all that is scored."""


class Sum(AccumulatorParam[np.ndarray]):
    def zero(self, value: np.ndarray) -> np.ndarray:
        return np.zeros_like(value)

    def addInPlace(self, value1: np.ndarray, value2: np.ndarray) -> np.ndarray:
        return value1 + value2


def of_stored(bundle: Bundle, tallies: Tallies | None = None) -> Column:
    """The model's outputs for encoded rows: a double, or an array of each class's probability."""
    return _outputs(
        bundle,
        {column: column for column in bundle.encoder.stored_columns},
        are_tokens=False,
        tallies=tallies,
    )


def of_tokens(bundle: Bundle, tokens: Mapping[str, str], tallies: Tallies | None = None) -> Column:
    columns = dict(tokens)
    for feature in (f for f in bundle.encoder.features if f.encoding not in NUMERICAL):
        token = tokens[feature.stored]
        columns[feature.stored] = (
            f"transform({token}, x -> coalesce(x, {_NULL}L))" if feature.is_bag else f"coalesce({token}, {_NULL}L)"
        )
    return _outputs(bundle, columns, are_tokens=True, tallies=tallies)


def prediction_of(encoder: Encoder, outputs: Column) -> Column:
    """A probability, a value or the likeliest class."""
    target = encoder.target
    if not target.classes:
        return outputs
    classes = F.array(*(F.lit(name).cast("bigint" if target.whole_classes else "string") for name in target.classes))
    return F.element_at(classes, F.array_position(outputs, F.array_max(outputs)).cast("int"))


def executor_predictor(root: str, model_id: str) -> Predictor:
    """Spark already runs a task on every core, and a GPU may belong to a training task."""
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", os.environ.get("OMP_NUM_THREADS", "1"))
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return shared_predictor(root, model_id)


def _outputs(bundle: Bundle, columns: Mapping[str, str], *, are_tokens: bool, tallies: Tallies | None = None) -> Column:
    root, model_id, several = str(bundle.root), bundle.model_id, bool(bundle.encoder.target.classes)

    def predict(frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        for frame in frames:
            predictor = executor_predictor(root, model_id)
            arrays = {name: pa.array(column, from_pandas=True) for name, column in frame.items()}
            stored = predictor.stored(_with_nulls(predictor.encoder, arrays)) if are_tokens else pa.record_batch(arrays)
            block = Block.of(predictor.encoder, stored)
            if tallies is not None:
                tallies.add(tally(predictor.encoder, block))
            outputs = predictor.predict(block).astype(np.float64)
            yield pd.Series(list(outputs) if several else outputs[:, 0])

    function = F.pandas_udf(predict, "array<double>" if several else "double")  # type: ignore[call-overload]
    # Marked so that Spark does not run the model again for each use of its result.
    return function.asNondeterministic()(
        F.expr(f"struct({', '.join(f'{sql} AS {name}' for name, sql in columns.items())})")
    )


def _with_nulls(encoder: Encoder, arrays: dict[str, pa.Array]) -> dict[str, pa.Array]:
    def restored(values: pa.Array) -> pa.Array:
        return pc.if_else(pc.equal(values, _NULL), None, values)

    for feature in (f for f in encoder.features if f.encoding not in NUMERICAL):
        array = arrays[feature.stored]
        arrays[feature.stored] = (
            pa.ListArray.from_arrays(array.offsets, restored(array.values)) if feature.is_bag else restored(array)
        )
    return arrays
