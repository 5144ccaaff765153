"""Defines `load` and `Model`, with which users open a trained model and make predictions."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sparkwide.dataset.sparse import matrix_order, to_csr
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import DataError, JobError, suggestion
from sparkwide.inference.embeddings import embeddings_of
from sparkwide.inference.explaining import explain
from sparkwide.inference.predictor import NOT_FINITE, Predictor
from sparkwide.inference.recommending import recommend, similar_items
from sparkwide.models.bundle import Bundle
from sparkwide.models.gathering import signature_inputs
from sparkwide.storage.location import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from scipy.sparse import csr_matrix


def load(path: str | os.PathLike[str]) -> "Model":
    """Opens the trained model at `path` and returns it as a `Model`.

    `path` is the local path or URI of a model's folder, such as `work/model`, or of a live pointer, which is the folder
    that a job names in `promote.to`. A live pointer gives the model that is live at this moment, so load it again to
    see a later promotion.

    Raises `JobError` if there is no model at `path`, and `DataError` if one of the model's files is missing or damaged.
    """
    bundle = Bundle.open(Location.of(path))
    bundle.verify()
    return Model(bundle)


class Model:
    """A trained model that makes predictions from raw rows. Get one from `sparkwide.load`.

    Wherever a method takes `rows`, pass a pandas DataFrame, an Arrow table, a list of dicts, or one row as a dict. Give
    the raw values, since the model encodes them as it did in training. The model makes the columns of `[derive]`,
    `[[join]]`, `[[aggregate]]` and `[history]` itself, unless you supply them. A row that the model cannot score raises
    `DataError`.

    Wherever a method takes `label`, pass one of the names in `labels`. The default is the first.

    Only `transform` needs Spark and Java.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    @cached_property
    def _predictor(self) -> Predictor:
        """The predictor, which is made on first use so that a driver that only calls `transform` fetches no weights."""
        return Predictor(self._bundle)

    def __repr__(self) -> str:
        return f"<sparkwide.Model {self.model_id} at {self._bundle.root}>"

    @property
    def model_id(self) -> str:
        """The string that identifies this model. The score stage writes it beside each prediction."""
        return self._bundle.model_id

    @property
    def features(self) -> list[str]:
        """The list of the names of the model's features, in the order in which `to_csr` lays them out by default."""
        return [feature.name for feature in matrix_order(self._bundle.encoder)]

    @property
    def labels(self) -> list[str]:
        """The list of the names of the label columns that the model predicts."""
        return [target.column for target in self._bundle.encoder.targets]

    @property
    def classes(self) -> np.ndarray:
        """A NumPy array of the first label's classes, in the order of the columns of `probabilities`.

        It is empty unless that label is multiclass. Use `classes_of` for another label.
        """
        return self.classes_of()

    def classes_of(self, label: str | None = None) -> np.ndarray:
        """Returns a NumPy array of the classes of `label`, in the order of the columns of `probabilities`.

        `label` defaults to the first label. The classes are integers if all of them are whole numbers, and strings
        otherwise. The array is empty unless the label is multiclass.
        """
        target = self._bundle.encoder.target_named(label)
        return np.array(target.classes).astype(np.int64 if target.whole_classes else object)

    def predict(self, rows: Any, label: str | None = None) -> np.ndarray:
        """Returns a NumPy array with one prediction of `label` for each of `rows`.

        A prediction is the probability of a positive for a binary label, the likeliest class for a multiclass label, a
        score for ranking and retrieval, and otherwise the predicted value. `label` defaults to the first label.
        """
        outputs, classes = self._outputs(rows, label), self.classes_of(label)
        return classes[outputs.argmax(axis=1)] if len(classes) else outputs[:, 0]

    def probabilities(self, rows: Any, label: str | None = None) -> np.ndarray:
        """Returns each class's probability for each of `rows`, as a NumPy array of shape [rows, classes].

        The columns are in the order of `classes_of(label)`, and `label` defaults to the first label. Raises `JobError`
        unless the label is multiclass. For a binary label, `predict` gives the probability.
        """
        if not len(self.classes_of(label)):
            raise JobError("Only a multiclass model has classes. Use predict().")
        return self._outputs(rows, label)

    def recommend(self, rows: Any, k: int = 10, among: Sequence[Any] | None = None) -> pa.Table:
        """Returns the `k` best items for each of `rows`, as an Arrow table with the best of each row first.

        A row names a user, or gives `<item>_history` with the newest item last, and has any context that the model
        reads. The table has the columns `row` (its index in `rows`), the item's column, `rank` and `prediction`. With
        `among`, only those items are recommended. Raises `JobError` unless the model's task is retrieval.
        """
        return recommend(self._predictor, rows, k, among)

    def similar_items(self, items: Sequence[Any], k: int = 10) -> pa.Table:
        """Returns the `k` items whose vectors are nearest to each of `items`, in a table like that of `recommend`.

        Its `prediction` is their cosine. Raises `DataError` for an item that is not in the model's catalogue.
        """
        return similar_items(self._predictor, items, k)

    def explain(self, rows: Any, label: str | None = None) -> pa.Table:
        """Returns an Arrow table that says how much each input column contributes to the prediction for each of `rows`.

        The column `baseline` holds the model's output for a row of which nothing is known. Each other column holds the
        Shapley value of the input column of that name. An input column called `baseline` appears as `baseline:column`.

        A row of the table adds up to the logit for a binary label, the predicted class's logit for a multiclass label,
        the logarithm of the prediction for a Poisson or Tweedie label, and otherwise the prediction itself. `label`
        defaults to the first label.
        """
        encoder = self._bundle.encoder
        baseline, shares = explain(self._predictor, self._predictor.block_of(rows), encoder.target_named(label))
        _refuse_overflow(shares)
        names = [f"{name}:column" if name == "baseline" else name for name in encoder.scoring_columns]
        return pa.table([baseline, *shares.T], ["baseline", *names])

    def embeddings(self, feature: str, values: Sequence[Any] | None = None) -> pa.Table:
        """Returns the learned embeddings of a feature, as an Arrow table with the columns `value` and `vector`.

        `feature` is one of the names in `features`. The table has a row for each of the raw `values` or, by default,
        for every value that the feature knows. If the feature's column is hashed, the model keeps none of its values,
        so you must pass `values`. Raises `JobError` if the feature has no embeddings.
        """
        return embeddings_of(self._predictor, self._feature(feature), values)

    def transform(self, frame: "DataFrame", column: str = "prediction") -> "DataFrame":
        """Returns the Spark DataFrame `frame` with the predictions added in a new column named `column`.

        `frame` holds raw values and may be a stream. Joins, aggregates and histories come from the bundle, as they
        do for `predict`. A model that was trained with `[[labels]]` puts its first label's prediction in
        `column`, and also adds `<column>_<label>` for each label. Raises `JobError` if `frame` already has a column
        with one of these names.
        """
        from sparkwide.inference.scoring.transform import transform

        return transform(self._bundle, frame, column)

    def to_csr(self, rows: Any, features: Sequence[str] | None = None) -> "csr_matrix":
        """Encodes `rows` and returns them as a SciPy CSR matrix, with the features' columns side by side.

        `features` names the features to include, in order, and defaults to all of them. Numbers are not scaled, and a
        missing number becomes 0. This method needs the extra `scipy`.
        """
        return to_csr(
            self._bundle.encoder, self._predictor.block_of(rows), list(map(self._feature, features or self.features))
        )

    def serving_inputs(self, rows: Any) -> dict[str, np.ndarray]:
        """Encodes `rows` for the model's TensorFlow SavedModel, and returns a dict of NumPy arrays by input name.

        Pass the dict as keyword arguments to the SavedModel's `serving_default` signature.
        """
        block = self._predictor.block_of(rows)
        return signature_inputs(
            block.take(range(len(block)), block.widths(range(len(block)), self._predictor.least_widths))
        )

    def _feature(self, name: str) -> FeatureSpec:
        if name not in (known := self._bundle.encoder.by_name):
            raise JobError(f"The model has no feature {name!r}. {suggestion(name, known)}")
        return known[name]

    def _outputs(self, rows: Any, label: str | None) -> np.ndarray:
        own = self._bundle.encoder.outputs_of(self._bundle.encoder.target_named(label))
        _refuse_overflow(outputs := self._predictor.predict(self._predictor.block_of(rows)))
        return outputs[:, own]


def _refuse_overflow(outputs: np.ndarray) -> None:
    if not (is_finite := np.isfinite(outputs).all(axis=1)).all():
        raise DataError(f"Row {is_finite.argmin() + 1} {NOT_FINITE}.")
