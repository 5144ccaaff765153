"""Runs the model inside Spark's tasks, where it turns batches of raw or encoded rows into outputs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark import Accumulator, AccumulatorParam
from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkwide.dataset.bad_rows import stop_at_the_first
from sparkwide.dataset.batch import Block
from sparkwide.dataset.profile import tally
from sparkwide.encodings.encoder import Encoder
from sparkwide.inference.explaining import explain
from sparkwide.inference.predictor import NOT_FINITE, Predictor, shared_predictor
from sparkwide.models.bundle import Bundle
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.rows import columns_for
from sparkwide.tasks import Target
from sparkwide.values.checks import Checks
from sparkwide.values.lists import lists_of

OUTPUTS = "_sparkwide_outputs"
"""The column of the model's output, which is a double or an array of each class's probability.

It is null for a bad row. With several labels, `Target.suffix` is appended to tell their columns apart.
"""
PREDICTION, PROBABILITIES = "prediction", "probabilities"
REASONS = "_sparkwide_reasons"
_REASON = pa.struct({"column": pa.string(), "share": pa.float64()})
Tallies = Accumulator[np.ndarray]
"""A Spark accumulator that adds up the feature histograms (`profile.tally`) of all scored rows."""


class Sum(AccumulatorParam[np.ndarray]):
    def zero(self, value: np.ndarray) -> np.ndarray:
        return np.zeros_like(value)

    def addInPlace(self, value1: np.ndarray, value2: np.ndarray) -> np.ndarray:
        return value1 + value2


@dataclass(frozen=True)
class Scorer:
    """A small handle that is sent to the tasks instead of the model, which each Python process then loads once."""

    root: str
    model_id: str
    schema: pa.Schema
    """The schema of the columns that `of_raw` and `of_stored` return."""
    strict: bool
    tallies: Tallies | None
    reasons: int

    @classmethod
    def of(cls, bundle: Bundle, *, strict: bool = True, tallies: Tallies | None = None, reasons: int = 0) -> "Scorer":
        """Returns a scorer for the bundle. If it is `strict`, a bad row fails its task."""
        fields = {OUTPUTS + t.suffix: pa.list_(pa.float64()) if t.classes else "double" for t in bundle.encoder.targets}
        fields |= {REASONS: pa.list_(_REASON)} if reasons else {}
        return cls(str(bundle.root), bundle.model_id, pa.schema(fields | {PROBLEM: "string"}), strict, tallies, reasons)

    @property
    def predictor(self) -> Predictor:
        """This process's predictor. TensorFlow defaults to one thread, since Spark runs a task on every core."""
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", os.environ.get("OMP_NUM_THREADS", "1"))
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
        return shared_predictor(self.root, self.model_id)

    def of_raw(self, batch: pa.RecordBatch) -> Mapping[str, pa.Array]:
        columns = columns_for(self.predictor.encoder, batch)
        return self._scored(self.predictor.encode(columns), columns.checks)

    def of_stored(self, stored: pa.RecordBatch) -> Mapping[str, pa.Array]:
        return self._scored(stored, Checks(len(stored)))

    def _scored(self, stored: pa.RecordBatch, checks: Checks) -> Mapping[str, pa.Array]:
        if self.strict:
            stop_at_the_first(checks)
        encoder, rows = self.predictor.encoder, np.flatnonzero(checks.is_valid)
        block = Block.of(encoder, stored.take(rows) if checks.problems else stored)
        if self.tallies is not None:
            self.tallies.add(tally(encoder, block))
        outputs, found = self.predictor.predict(block), {}
        for target in encoder.targets:
            own = pa.array(outputs[:, encoder.outputs_of(target)].ravel())
            found[OUTPUTS + target.suffix] = (
                lists_of(np.full(len(block), target.outputs), own) if target.classes else own
            )
        if self.reasons:
            found[REASONS] = self._reasons(block)
        checks.problems |= dict.fromkeys(rows[np.isnan(outputs[:, 0])].tolist(), NOT_FINITE)
        if checks.problems:
            if self.strict:
                stop_at_the_first(checks)
            places = pa.array(rows.searchsorted(np.arange(len(stored))), mask=~checks.is_valid)
            found = {name: values.take(places) for name, values in found.items()}
        return found | {PROBLEM: checks.as_array()}

    def _reasons(self, block: Block) -> pa.Array:
        encoder = self.predictor.encoder
        _, shares = explain(self.predictor, block, encoder.target)
        strongest = np.argsort(-np.abs(shares), axis=1, kind="stable")[:, : self.reasons]
        parts = [
            pa.array(encoder.scoring_columns).take(strongest.ravel()),
            np.take_along_axis(shares, strongest, 1).ravel(),
        ]
        return lists_of(
            np.full(len(block), strongest.shape[1]), pa.StructArray.from_arrays(parts, fields=list(_REASON))
        )


def named_targets(encoder: Encoder, column: str) -> dict[str, Target]:
    """Returns the targets by the names of their output columns.

    The first target is named `column`. With `[[labels]]`, every target is also named `<column>_<label>`.
    """
    return {column: encoder.target} | {f"{column}_{t.column}": t for t in encoder.targets if encoder.lists_labels}


def prediction_of(target: Target) -> Column:
    """Returns the Spark column that turns OUTPUTS into a prediction: a probability, a value or the likeliest class."""
    outputs = F.col(OUTPUTS + target.suffix)
    if not target.classes:
        return outputs
    classes = F.array(*(F.lit(name).cast("bigint" if target.whole_classes else "string") for name in target.classes))
    likeliest = F.call_function("array_position", outputs, F.array_max(outputs))  # Spark 3.5's wrapper takes no column.
    return F.element_at(classes, likeliest.cast("int"))
