"""Measures permutation importance, which is how much worse the model does when a feature's values are shuffled."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from sparkwide.dataset.batch import Block
from sparkwide.dataset.encoded import Encoded
from sparkwide.encodings.encoder import Encoder
from sparkwide.evaluation.metrics import judged_split, losses
from sparkwide.evaluation.predictions import of_label
from sparkwide.inference.scoring.outputs import OUTPUTS, Scorer
from sparkwide.models.bundle import Bundle
from sparkwide.spark import session
from sparkwide.spark.arrow import map_each

_LEAST_ROWS, _MOST_ROWS = 100, 5000
_MOST_TASKS = 4  # Each task has to load the model.
_BUDGET = 20_000_000  # All passes together should send about this many values through the model.


def sampled_rows(encoded: Encoded) -> int:
    """Returns how many held-out rows are used. Each feature costs one pass over all the features of each row."""
    if (encoder := encoded.encoder).target.RECOMMENDS:  # Its loss is of whole lists, which single rows do not give.
        return 0
    affordable = min(max(_BUDGET // (len(encoder.features) * encoder.slots), _LEAST_ROWS), _MOST_ROWS)
    return min(affordable, encoded.rows(judged_split(encoded.manifest.rows)))


def importances(spark: SparkSession, bundle: Bundle, encoded: Encoded) -> dict[str, float]:
    """Returns how much the first label's loss on some held-out rows rises when each feature is shuffled.

    A feature is shuffled together with all that would give it away: its column's other encodings, and its crosses. The
    result is empty if the rows have no weight. Tasks do the predicting, so the driver never loads the model.
    """
    encoder, scorer, count = bundle.encoder, Scorer.of(bundle, strict=False), sampled_rows(encoded)
    split = judged_split(encoded.manifest.rows)
    reads = {f.name: frozenset([f.name] if encoder.member(f.name) else f.columns) for f in encoder.features}
    passes = list(dict.fromkeys(reads.values()))
    shuffled_features = [[name for name in reads if columns <= reads[name]] for columns in passes]
    fields = {name: "int64" if name in encoder.batching.COLUMNS else "double" for name in encoder.judged_columns}
    schema = pa.schema(fields | {"prediction": scorer.schema.field(OUTPUTS).type, "cell": "string"})

    def predict(share: slice) -> Iterator[pa.RecordBatch]:
        encoder = scorer.predictor.encoder
        rows = encoded.sample(split, count)
        rows = rows.filter(~np.isnan(scorer.predictor.predict(Block.of(encoder, rows))[:, 0]))
        judged = [rows[stored] for stored in encoder.judged_columns.values()]
        for number, names in list(enumerate([*shuffled_features, []]))[share]:
            predictions = scorer.of_stored(_with_shuffled(rows, encoder, names))[OUTPUTS]
            yield pa.record_batch([*judged, predictions, pa.repeat(str(number), len(rows))], schema.names).cast(schema)

    tasks = min(session.parallelism(spark), _MOST_TASKS)
    predicted = map_each(spark, [slice(task, None, tasks) for task in range(tasks)], predict, schema)
    by_pass = losses(of_label(predicted, encoder, encoder.target, ["prediction"]), encoder.target)
    if (intact := by_pass.get(str(len(passes)))) is None:
        return {}
    found = {name: by_pass.get(str(passes.index(columns))) for name, columns in reads.items()}
    return {name: loss - intact for name, loss in found.items() if loss is not None}


def _with_shuffled(rows: pa.RecordBatch, encoder: Encoder, features: list[str]) -> pa.RecordBatch:
    # All features share one permutation, so that there is less noise in the differences between them.
    order = np.random.default_rng(0).permutation(len(rows))
    for feature in map(encoder.by_name.__getitem__, features):
        for column in filter(None, (feature.stored, feature.stored_values)):
            rows = rows.set_column(rows.schema.get_field_index(column), column, rows[column].take(order))
    return rows
