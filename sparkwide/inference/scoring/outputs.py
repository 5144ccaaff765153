"""The model in Spark's tasks: batches of raw or of encoded rows to its outputs."""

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
"""A double, or an array of each class's probability. Null for a bad row. `Target.suffix` tells labels apart."""
PREDICTION, PROBABILITIES = "prediction", "probabilities"
REASONS = "_sparkwide_reasons"
_REASON = pa.struct({"column": pa.string(), "share": pa.float64()})
Tallies = Accumulator[np.ndarray]
"""Adds up `profile.tally` over all that is scored."""


class Sum(AccumulatorParam[np.ndarray]):
    def zero(self, value: np.ndarray) -> np.ndarray:
        return np.zeros_like(value)

    def addInPlace(self, value1: np.ndarray, value2: np.ndarray) -> np.ndarray:
        return value1 + value2


@dataclass(frozen=True)
class Scorer:
    """Travels to the tasks in place of the model, which each Python process then loads once."""

    root: str
    model_id: str
    schema: pa.Schema
    """Of what its methods give."""
    strict: bool
    tallies: Tallies | None
    reasons: int

    @classmethod
    def of(cls, bundle: Bundle, *, strict: bool = True, tallies: Tallies | None = None, reasons: int = 0) -> "Scorer":
        """If `strict`, a bad row fails its task."""
        fields = {OUTPUTS + t.suffix: pa.list_(pa.float64()) if t.classes else "double" for t in bundle.encoder.targets}
        fields |= {REASONS: pa.list_(_REASON)} if reasons else {}
        return cls(str(bundle.root), bundle.model_id, pa.schema(fields | {PROBLEM: "string"}), strict, tallies, reasons)

    @property
    def predictor(self) -> Predictor:
        """Spark already runs a task on every core."""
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
    """By the column that users get for each: `column` for the first, and with `[[labels]]` `column_<label>` for all."""
    return {column: encoder.target} | {f"{column}_{t.column}": t for t in encoder.targets if encoder.lists_labels}


def prediction_of(target: Target) -> Column:
    """From OUTPUTS: a probability, a value or the likeliest class."""
    outputs = F.col(OUTPUTS + target.suffix)
    if not target.classes:
        return outputs
    classes = F.array(*(F.lit(name).cast("bigint" if target.whole_classes else "string") for name in target.classes))
    return F.element_at(classes, F.array_position(outputs, F.array_max(outputs)).cast("int"))
