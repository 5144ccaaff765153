import numpy as np
import pyarrow.parquet as pq
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import FeatureHasher, VectorAssembler
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

from sparkwide import Job
from sparkwide.config import Feature, Label, Model, Train
from sparkwide.ml import SparkwideEstimator

ANIMALS = """
workdir = "/not/writable"

[input]
keys = ["id"]

[derive]
legs = "id % 3 * 2"
animal = "element_at(array('fish', 'bird', 'dog'), cast(legs / 2 + 1 as int))"

[label]
column = "animal"
task = "multiclass"

[[features]]
columns = ["legs"]
encoding = "onehot"

[model]
type = "wide"

[train]
epochs = 3

[score]
table = "production.animals"
"""


@pytest.mark.slow
def test_a_job_runs_on_a_dataframe_and_leaves_the_session_as_it_was(run_job, spark, tmp_path, caplog):
    (tmp_path / "job.toml").write_text(ANIMALS)
    before = set(map(tuple, spark.sql("SET").collect()))
    result = run_job(
        tmp_path / "job.toml", spark.range(3000), settings={"mlflow.tracking_uri": (tmp_path / "runs").as_uri()}
    )
    assert ("MLflow" in caplog.text, (tmp_path / "runs").exists()) == (False, False)
    assert set(map(tuple, spark.sql("SET").collect())) == before
    assert result.metrics["test"]["accuracy"] == 1

    for row in pq.read_table(tmp_path / "predictions").to_pylist():
        assert (row["prediction"], len(row["probabilities"])) == (["fish", "bird", "dog"][row["id"] % 3], 3)
    assert [row.prediction for row in result.model.transform(spark.range(2)).collect()] == ["fish", "bird"]
    assert result.model.predict([{"legs": 4}]).tolist() == ["dog"]
    (shares,) = result.model.probabilities([{"legs": 4}])
    assert (result.model.classes[shares.argmax()], shares.sum()) == ("dog", pytest.approx(1))
    assert result.model.predict([{"id": 2}]).tolist() == ["dog"]


@pytest.fixture
def pipeline(spark, tmp_path):
    job = Job(
        workdir=str(tmp_path / "work"),
        label=Label(column="label"),
        features=[Feature(columns=["features"], encoding="ids")],
        model=Model(type="wide"),
        train=Train(epochs=2),
    )
    hasher = FeatureHasher(inputCols=["a", "b"], outputCol="features", numFeatures=1024)
    return Pipeline(stages=[hasher, SparkwideEstimator(job)])


@pytest.fixture
def rows(spark):
    return spark.range(2000).selectExpr("string(id % 9) AS a", "rand(0) AS b", "double(id % 9 > 4) AS label")


@pytest.fixture
def auc(spark):
    return BinaryClassificationEvaluator(rawPredictionCol="prediction")


@pytest.mark.slow
def test_unscaled_vectors_do_as_well_as_under_mllib(spark, auc, tmp_path):
    rows = spark.range(0, 3000, 1, 1).selectExpr("49 + 15 * randn(0) AS age", "6e4 + 1.5e4 * randn(1) AS income")
    rows = rows.selectExpr("*", "double((age - 49) / 15 + (income - 6e4) / 1.5e4 + randn(2) > 0) AS label")
    rows = VectorAssembler(inputCols=["age", "income"], outputCol="features").transform(rows)
    job = Job.of(
        workdir=str(tmp_path), label={"column": "label"}, features=[{"columns": "features", "encoding": "ids"}]
    )
    theirs = LogisticRegression().fit(rows).summary.areaUnderROC
    assert auc.evaluate(SparkwideEstimator(job).fit(rows).transform(rows)) > theirs - 0.01


@pytest.mark.slow
def test_a_pipeline_takes_sparse_vectors_and_saves_and_loads(pipeline, rows, auc, tmp_path):
    pipeline.save(str(tmp_path / "unfitted"))
    fitted = Pipeline.load(str(tmp_path / "unfitted")).fit(rows)
    scored = fitted.transform(rows)
    assert scored.schema["features"].dataType.typeName() == "vectorudt"
    assert auc.evaluate(scored) > 0.99
    fitted.save(str(tmp_path / "fitted"))
    assert fitted.stages[-1].model.features == ["features"]
    again = PipelineModel.load(str(tmp_path / "fitted")).transform(rows)
    np.testing.assert_array_equal(again.select("prediction").collect(), scored.select("prediction").collect())


@pytest.mark.integration
def test_a_cross_validator_picks_the_better_settings(pipeline, rows, auc):
    grid = ParamGridBuilder().addGrid(pipeline.getStages()[1].settings, [{"optimizer.wide.l1": 1e9}, {}]).build()
    fitted = CrossValidator(estimator=pipeline, estimatorParamMaps=grid, evaluator=auc, numFolds=2, seed=0).fit(rows)
    assert fitted.avgMetrics == pytest.approx([0.5, 1], abs=0.01)
