"""What a Spark user would write without sparkwide. Each peer reads raw text and replaces its output.

Settings: the hasher has as many features as the other peers have buckets. Logistic regression takes 20
iterations, with L2 at 1e-5 on unstandardised weights; it may learn more from more iterations. The tuned UDF
receives 32,768 rows at a time and predicts 4,096; by default it is 10,000 and 32.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import parquet
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import FeatureHasher
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.data import CATEGORICALS, COUNTS
from benchmarks.peers.prepared import BUCKETS, TABLE_ROWS
from benchmarks.peers.protocol import auc
from sparkwide.spark import session

SCHEMA = ", ".join(["label int", *(f"{name} long" for name in COUNTS), *(f"{name} string" for name in CATEGORICALS)])
SPLITS = ("train", "valid.tsv", "test.tsv")


def copy_to_parquet(spark: SparkSession, data: Path, out: Path) -> None:
    """All three splits, unchanged: the least that encoding could cost."""
    _write(_read(spark, *(data / split for split in SPLITS)), out)


def parse(spark: SparkSession, rows: Path) -> None:
    """Reads the text and writes nothing: the least that scoring could cost."""
    _read(spark, rows).write.format("noop").mode("overwrite").save()


def feature_hasher(spark: SparkSession, data: Path, out: Path) -> None:
    """All three splits, as a label and a sparse vector. It is spared a pass to standardise the counts."""
    _write(_hashed(_read(spark, *(data / split for split in SPLITS))), out)


def logistic_regression(
    spark: SparkSession,
    data: Path,
    out: Path,
    *,
    split: str = "test",
    penalty: float = 1e-5,
    iterations: int = 20,
) -> float:
    """Trains on the training text, writes `split` with its predictions, and returns their AUC."""
    learner = LogisticRegression(regParam=penalty, maxIter=iterations, standardization=False)
    model = learner.fit(_hashed(_read(spark, data / "train")))
    scored = model.transform(_hashed(_read(spark, data / f"{split}.tsv")))
    _write(scored.select("label", vector_to_array("probability")[1].alias("prediction")), out)
    table = parquet.read_table(out)
    return auc(table["label"].to_numpy(), table["prediction"].to_numpy())


def save_keras_model(path: Path) -> None:
    """Saves a wide & deep model to a `.keras` file. It is untrained: scoring takes as long either way."""
    from benchmarks.peers import keras_fit

    path.parent.mkdir(parents=True, exist_ok=True)
    keras_fit.build("wide_deep").save(path)


def keras_udf(spark: SparkSession, rows: Path, model_path: Path, out: Path, *, tuned: bool = True) -> None:
    """Scores raw text with a model from `save_keras_model`."""
    saved = str(model_path.resolve())

    @F.pandas_udf("float")
    def predict(frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        import keras

        model = keras.saving.load_model(saved, compile=False)
        for frame in frames:
            inputs = [frame[CATEGORICALS].to_numpy(np.int32), frame[COUNTS].to_numpy(np.float32)]
            logits = model.predict(inputs, batch_size=4096 if tuned else None, verbose=0).ravel()
            yield pd.Series(1 / (1 + np.exp(-logits)))

    ids = [
        (F.pmod(F.xxhash64(name), F.lit(BUCKETS)) + number * BUCKETS).cast("int").alias(name)
        for number, name in enumerate(CATEGORICALS)
    ]
    features = F.struct(*ids, *(_squashed(name).cast("float").alias(name) for name in COUNTS))
    with session.settings(spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": "32768"} if tuned else {}):
        _write(_read(spark, rows).select("label", predict(features).alias("prediction")), out)


def _read(spark: SparkSession, *paths: Path) -> DataFrame:
    return spark.read.csv([str(path) for path in paths], schema=SCHEMA, sep="\t")


def _write(rows: DataFrame, out: Path) -> None:
    rows.write.parquet(str(out), mode="overwrite")


def _squashed(name: str) -> Column:
    return F.coalesce(F.signum(name) * F.log1p(F.abs(name)), F.lit(0.0))


def _hashed(rows: DataFrame) -> DataFrame:
    squashed = rows.withColumns({name: _squashed(name) for name in COUNTS})
    hasher = FeatureHasher(inputCols=[*COUNTS, *CATEGORICALS], outputCol="features", numFeatures=TABLE_ROWS)
    return hasher.transform(squashed).select("label", "features")
