"""The held-out rows with their predictions."""

from collections.abc import Iterable, Iterator
from functools import partial, reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Evaluate, Job
from sparkwide.dataset.batch import PASSTHROUGH, WEIGHT
from sparkwide.dataset.encoded import HELD_OUT, Encoded
from sparkwide.dataset.parquet import read_split
from sparkwide.inference.scoring.outputs import OUTPUTS, Scorer
from sparkwide.models.bundle import Bundle
from sparkwide.sources.rows import columns_of
from sparkwide.sources.source import SETTINGS
from sparkwide.spark import session
from sparkwide.spark.arrow import map_batches, schema_of
from sparkwide.storage.location import Location
from sparkwide.values.lists import lists_of


def predict_held_out(spark: SparkSession, job: Job, encoded: Encoded, bundle: Bundle, folder: Location) -> DataFrame:
    """Saved in `folder`: `split`, `label`, `weight`, `prediction`, the texts in `slices`, and perhaps `group`."""
    scorer, frames = Scorer.of(bundle), []
    with session.settings(spark, SETTINGS):
        for split in (split for split in HELD_OUT if encoded.rows(split)):
            rows = read_split(spark, encoded, split)
            fields = {"split": "string", "label": "double", "weight": "double"}
            fields |= {field.name: field.type for field in schema_of(rows) if field.name == PASSTHROUGH}
            fields |= {"prediction": scorer.schema.field(OUTPUTS).type, "slices": pa.list_(pa.string())}
            schema = pa.schema(fields | ({"group": "string"} if job.evaluate.group else {}))
            frames.append(
                map_batches(rows, partial(_predict, scorer, job.evaluate, split, schema), rows.columns, schema)
            )
        predictions = reduce(DataFrame.unionByName, frames)
        predictions.write.parquet(folder.for_spark)
    return spark.read.schema(predictions.schema).parquet(folder.for_spark_reader)


def _predict(
    scorer: Scorer, settings: Evaluate, split: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in filter(len, batches):
        found = {"split": pa.repeat(split, len(batch)), "prediction": scorer.of_stored(batch)[OUTPUTS]}
        found |= {"label": batch[scorer.predictor.encoder.target.stored], "weight": batch[WEIGHT]}
        texts = [pa.array([], pa.string())]
        if PASSTHROUGH in schema.names:
            found[PASSTHROUGH] = batch[PASSTHROUGH]
            passed = columns_of(pa.RecordBatch.from_struct_array(batch[PASSTHROUGH]), version=1)  # true stays true
            texts += [passed[name].texts() for name in settings.slices]
            found |= {"group": passed[settings.group].texts()} if settings.group else {}
        by_row = np.arange(len(batch) * len(settings.slices)).reshape(-1, len(batch)).T.ravel()
        found["slices"] = lists_of(np.full(len(batch), len(settings.slices)), pa.concat_arrays(texts).take(by_row))
        yield pa.record_batch(
            {
                name: found[name] if name == PASSTHROUGH else found[name].cast(schema.field(name).type)
                for name in schema.names
            }
        )
