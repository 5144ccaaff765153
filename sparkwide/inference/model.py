"""A trained model, as users hold it."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sparkwide.dataset.batch import Block
from sparkwide.dataset.sparse import matrix_order, to_csr
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import DataError, JobError, suggestion
from sparkwide.inference.embeddings import embeddings_of
from sparkwide.inference.explaining import explain
from sparkwide.inference.predictor import NOT_FINITE, Predictor
from sparkwide.inference.rows import raw_columns
from sparkwide.models.bundle import Bundle
from sparkwide.models.runtime import signature_inputs
from sparkwide.storage.location import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from scipy.sparse import csr_matrix


def load(path: str | os.PathLike[str]) -> "Model":
    """Opens a bundle, or the model that a live pointer names at this moment. `path` may be a URI."""
    bundle = Bundle.open(Location.of(path))
    bundle.verify()
    return Model(bundle)


class Model:
    """Rows are a pandas DataFrame, an Arrow table or a list of dicts, with raw values. Only `transform` needs Java."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    @cached_property
    def _predictor(self) -> Predictor:
        """Made on first use, so that a driver which only calls `transform` fetches no weights."""
        return Predictor(self._bundle)

    def __repr__(self) -> str:
        return f"<sparkwide.Model {self.model_id} at {self._bundle.root}>"

    @property
    def model_id(self) -> str:
        return self._bundle.model_id

    @property
    def features(self) -> list[str]:
        """In the order of `to_csr`."""
        return [feature.name for feature in matrix_order(self._bundle.encoder)]

    @property
    def labels(self) -> list[str]:
        """The columns that it predicts."""
        return [target.column for target in self._bundle.encoder.targets]

    @property
    def classes(self) -> np.ndarray:
        """Of a multiclass model's first label, in the order of `probabilities`."""
        return self.classes_of()

    def classes_of(self, label: str | None = None) -> np.ndarray:
        """As `classes`, for any of several labels."""
        target = self._bundle.encoder.target_named(label)
        return np.array(target.classes).astype(np.int64 if target.whole_classes else object)

    def predict(self, rows: Any, label: str | None = None) -> np.ndarray:
        """One value a row: a probability, a value, a score or a class. Of several labels, the first unless named."""
        outputs, classes = self._outputs(rows, label), self.classes_of(label)
        return classes[outputs.argmax(axis=1)] if len(classes) else outputs[:, 0]

    def probabilities(self, rows: Any, label: str | None = None) -> np.ndarray:
        """[rows, classes] for a multiclass label."""
        if not len(self.classes_of(label)):
            raise JobError("Only a multiclass model has classes. Use predict().")
        return self._outputs(rows, label)

    def explain(self, rows: Any, label: str | None = None) -> pa.Table:
        """`baseline`, and each input column's share. A row adds up to its logit, its value, or its value's logarithm.

        For a multiclass label, that is the logit of the predicted class.
        """
        encoder = self._bundle.encoder
        baseline, shares = explain(self._predictor, self._block(rows), encoder.target_named(label))
        _refuse_overflow(shares)
        names = [f"{name}:column" if name == "baseline" else name for name in encoder.scoring_columns]
        return pa.table([baseline, *shares.T], ["baseline", *names])

    def embeddings(self, feature: str, values: Sequence[Any] | None = None) -> pa.Table:
        """`value` and `vector`, for all that the feature knows or for `values`. A hashed feature needs those."""
        return embeddings_of(self._predictor, self._feature(feature), values)

    def transform(self, frame: "DataFrame", column: str = "prediction") -> "DataFrame":
        """Adds the predictions to a Spark DataFrame, which may be a stream. `[[labels]]` give `column_<label>` too."""
        from sparkwide.inference.scoring.transform import transform

        return transform(self._bundle, frame, column)

    def to_csr(self, rows: Any, features: Sequence[str] | None = None) -> "csr_matrix":
        """The encoded rows, with all features side by side or only those named. Numbers are not scaled."""
        return to_csr(self._bundle.encoder, self._block(rows), list(map(self._feature, features or self.features)))

    def serving_inputs(self, rows: Any) -> dict[str, np.ndarray]:
        """The arguments of the SavedModel's `serving_default` for these rows."""
        block = self._block(rows)
        return signature_inputs(
            block.take(range(len(block)), block.widths(range(len(block)), self._predictor.least_widths))
        )

    def _feature(self, name: str) -> FeatureSpec:
        if name not in (known := self._bundle.encoder.by_name):
            raise JobError(f"The model has no feature {name!r}. {suggestion(name, known)}")
        return known[name]

    def _outputs(self, rows: Any, label: str | None) -> np.ndarray:
        own = self._bundle.encoder.outputs_of(self._bundle.encoder.target_named(label))
        _refuse_overflow(outputs := self._predictor.predict(self._block(rows)))
        return outputs[:, own]

    def _block(self, rows: Any) -> Block:
        columns = raw_columns(self._bundle.encoder, rows)
        stored = self._predictor.encode(columns)
        if problems := columns.checks.problems:
            raise DataError(f"Row {min(problems) + 1} {problems[min(problems)]}.")
        return Block.of(self._bundle.encoder, stored)


def _refuse_overflow(outputs: np.ndarray) -> None:
    if not (is_finite := np.isfinite(outputs).all(axis=1)).all():
        raise DataError(f"Row {is_finite.argmin() + 1} {NOT_FINITE}.")
