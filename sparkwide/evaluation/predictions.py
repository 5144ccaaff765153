"""Scores the held-out rows, so that the metrics can be computed from their predictions."""

from collections.abc import Iterable, Iterator
from functools import partial, reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Job
from sparkwide.dataset.batch import PASSTHROUGH
from sparkwide.dataset.encoded import HELD_OUT, Encoded
from sparkwide.dataset.parquet import read_split
from sparkwide.encodings.encoder import Encoder
from sparkwide.inference.scoring.outputs import OUTPUTS, Scorer
from sparkwide.models.bundle import Bundle
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.rows import columns_of
from sparkwide.sources.source import SETTINGS
from sparkwide.spark import session, sql
from sparkwide.storage.location import Location
from sparkwide.tasks import Target
from sparkwide.values.lists import lists_of


def predict_held_out(spark: SparkSession, job: Job, encoded: Encoded, bundle: Bundle, folder: Location) -> DataFrame:
    """Scores the held-out splits, saves the result in `folder`, and returns it.

    The result has `split`, the slice columns' texts in `slices`, perhaps `group`, and the columns that `of_label`
    reads.
    """
    scorer, frames = Scorer.of(bundle, strict=False), []
    with session.settings(spark, SETTINGS):
        for split in (split for split in HELD_OUT if encoded.rows(split)):
            rows = read_split(spark, encoded, split)
            judged = [name for name in bundle.encoder.judged_columns if name not in bundle.encoder.batching.COLUMNS]
            fields = {"split": "string"} | dict.fromkeys(judged, "double")
            fields |= {field.name: field.type for field in rows.schema if field.name == PASSTHROUGH}
            fields |= {x.name.replace(OUTPUTS, "prediction"): x.type for x in scorer.schema if x.name != PROBLEM}
            schema = pa.schema(fields | {"slices": pa.list_(pa.string())} | ({"group": "string"} if job.group else {}))
            frames.append(rows.map(partial(_predict, scorer, job, split, schema), rows.schema.names, schema))
        predictions = reduce(DataFrame.unionByName, frames)
        predictions.write.parquet(folder.for_spark)
    return spark.read.schema(predictions.schema).parquet(folder.for_spark_reader)


def of_label(rows: DataFrame, encoder: Encoder, target: Target, predictions: Iterable[str]) -> DataFrame:
    """Returns the rows that count for this label and could be scored, with its columns named without their suffix.

    A prediction of a late label becomes that of what is known so far, so that the metrics are fair to young rows.
    """
    names = ["label", "weight", *["exposure"] * bool(target.exposure), *["due"] * bool(target.time)]
    columns = {name: name + target.suffix for name in names}
    columns |= {name: name + target.suffix + f" * due{target.suffix}" * bool(target.time) for name in predictions}
    return sql.select(rows, columns, keep=True).where("weight > 0").dropna(subset=list(columns))


def _predict(
    scorer: Scorer, job: Job, split: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    settings = job.evaluate
    for batch in filter(len, batches):
        found = {name.replace(OUTPUTS, "prediction"): values for name, values in scorer.of_stored(batch).items()}
        found |= {name: batch[stored] for name, stored in scorer.predictor.encoder.judged_columns.items()}
        found["split"] = pa.repeat(split, len(batch))
        texts = [pa.array([], pa.string())]
        if PASSTHROUGH in schema.names:
            found[PASSTHROUGH] = batch[PASSTHROUGH]
            passed = columns_of(pa.RecordBatch.from_struct_array(batch[PASSTHROUGH]))
            texts += [passed[name].literal_texts() for name in settings.slices]
            found |= {"group": passed[job.group].literal_texts()} if job.group else {}
        by_row = np.arange(len(batch) * len(settings.slices)).reshape(-1, len(batch)).T.ravel()
        found["slices"] = lists_of(np.full(len(batch), len(settings.slices)), pa.concat_arrays(texts).take(by_row))
        yield pa.record_batch(
            {
                name: found[name] if name == PASSTHROUGH else found[name].cast(schema.field(name).type)
                for name in schema.names
            }
        )
