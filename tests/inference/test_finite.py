"""A prediction is finite and the same in `score`, `predict` and the ONNX file, or its row or column is refused."""

from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import sparkwide
from sparkwide import DataError, Job
from sparkwide.dataset.stage import encode
from sparkwide.evaluation.stage import evaluate
from sparkwide.inference.portable import Description
from sparkwide.inference.rows import raw_columns
from sparkwide.inference.scoring.stage import score
from sparkwide.models.bundle import Bundle
from sparkwide.models.runtime import onnx_runner
from sparkwide.storage.location import Location
from tests.running import changed, portable_predictions, report_of, train_here

WHOLE = [0, 1, -1, 7, 127, 2**31 - 1, 2**53 + 1, 2**63 - 1, -(2**63)]
FRACTIONS = [0.0, -0.0, 0.5, 7.0, 1e-45, 1e-300, 1e14, -1e30, 3.4e38, 1e300, np.inf, -np.inf, np.nan]
WORDS = ["", " ", "7", "007", "2.10", "1e400", "NA", "true", "é", "x" * 300]
TIMES = [datetime(1677, 9, 22), datetime(1970, 1, 1), datetime(2024, 2, 29, 23, 59), datetime(2262, 4, 11)]
KINDS = [
    (WHOLE[:5], ["int8", "Int8", "float32", "Sparse[int]", "category", pa.int8(), pa.float16()]),
    (WHOLE, ["int64", "Int64", "object", "string", pa.int64(), pa.decimal128(38, 2)]),
    ([0, 2**64 - 1], ["uint64", "UInt64", pa.uint64()]),
    (FRACTIONS, ["float64", "Float64", "float32", "Sparse[float]", "category", "object", pa.float64(), pa.float32()]),
    ([True, False], ["bool", "boolean", "object", pa.bool_(), pa.bool8()]),
    (WORDS, ["object", "string", "string[pyarrow]", "category", pa.large_string(), pa.binary()]),
    (TIMES, ["datetime64[ns]", "datetime64[s]", "datetime64[us, Asia/Tokyo]", pa.timestamp("ms", "UTC")]),
    ([date(1, 1, 1), date(9999, 12, 31)], ["object", pa.date32()]),
    ([Decimal("1e20"), Decimal("0.10")], ["object", pa.decimal256(50, 2)]),
]
FEATURES = [
    {"columns": ["plain", "skewed"], "encoding": "numeric"},
    {"columns": "ranged", "encoding": "bucketize"},
    {"columns": "hashed", "buckets": 1000},
    {"columns": "known", "encoding": "onehot"},
    {"columns": "counted", "encoding": "target"},
    {"columns": "at", "encoding": "time"},
    {"columns": "bag", "encoding": "ids", "values": "amounts"},
]


@pytest.fixture(scope="module")
def case(spark, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("finite"), np.random.default_rng(0)
    rows = pd.DataFrame({name: random.integers(0, 8, 400) for name in ("ranged", "hashed", "known", "counted")})
    rows = rows.assign(id=range(400), plain=random.normal(size=400), skewed=random.lognormal(0, 2, 400), at=TIMES[2])
    rows = rows.assign(bag=[[0, 1]] * 400, amounts=random.lognormal(8, 2, (400, 2)).tolist(), y=rows.plain > 0)
    rows.to_parquet(folder / "rows.parquet")
    model = {"type": "deepfm", "embedding_dim": 2, "hidden": [4], "init_scale": 0.05, "number_dim": 2}
    source = {"path": str(folder / "rows.parquet"), "keys": "id"}
    job = Job.of(
        workdir=str(folder / "work"),
        input=source,
        label={"column": "y"},
        features=FEATURES,
        model=model,
        train={"steps": 2},
    )
    encode(spark, job)
    trained = train_here(job)
    portable_predictions(folder / "work/model", folder / "onnx", rows[:1])
    return SimpleNamespace(job=job, rows=rows, model=trained, folder=folder)


def drawn_column(random, values, kind):
    picked = [values[place] for place in random.permutation(np.resize(np.arange(len(values)), 16))]
    if isinstance(kind, pa.DataType):
        picked[random.integers(16)] = None
        array = pa.array(picked, kind if kind == pa.uint64() else None)
        return pd.arrays.ArrowExtensionArray(
            array.cast(pa.int8()).cast(kind) if kind == pa.bool8() else array.cast(kind, safe=False)
        )
    if (
        kind[0].isupper()
        or kind in ("object", "category", "boolean")
        or kind.startswith(("string", "float", "datetime"))
    ):
        picked[random.integers(16)] = 0 if kind == "Sparse[int]" else None
    with np.errstate(over="ignore"):
        return (
            pd.Series(picked, dtype=object).astype(kind)
            if kind in ("category", "string")
            else pd.Series(picked, dtype=kind)
        )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_any_frame_is_predicted_alike_everywhere_or_its_column_is_refused(spark, case, tmp_path, seed):
    random, frames, predictions = np.random.default_rng(seed), [], []
    encoder = Bundle.open(Location.of(case.folder / "work/model")).encoder
    inputs, run = (
        Description.find(Location.of(case.folder / "onnx")).inputs,
        onnx_runner(str(case.folder / "onnx/model.onnx")),
    )
    for values, kind in ((values, kind) for values, kinds in KINDS for kind in kinds):
        frame = case.rows[:16].assign(id=np.arange(16) + 16 * len(frames))
        frame["amounts"] = random.choice([0, 1, -1e30, 3e38], (16, 2)).tolist()
        for column in ("plain", "skewed", "ranged", "hashed", "known", "counted", "at"):
            other = frame.assign(**{column: drawn_column(random, values, kind)})
            try:
                case.model.predict(other)
                frame = other
            except DataError as error:
                assert repr(column) in str(error)  # noqa: PT017 (either outcome is right)
        predictions.append(found := case.model.predict(frame))
        assert np.isfinite(found).all()
        assert np.isfinite(case.model.explain(frame[:2]).to_pandas()).all(axis=None)
        arrays = {x.name: x.of(encoder, raw_columns(encoder, frame)) for x in inputs}
        np.testing.assert_allclose(run(arrays)["prediction"][:, 0], found, atol=1e-5, err_msg=str(kind))
        frames.append(frame)

    for number in random.choice(len(frames), 6, replace=False):
        dense = {
            x: np.asarray(frames[number][x])
            for x in frames[number]
            if isinstance(frames[number][x].dtype, pd.SparseDtype)
        }
        frames[number].assign(**dense).to_parquet(tmp_path / "rows.parquet")
        score(
            spark,
            changed(case.job, score={"input": {"path": str(tmp_path / "rows.parquet")}, "path": str(tmp_path / "out")}),
        )
        scored = pq.read_table(tmp_path / "out").sort_by("id")["prediction"]
        np.testing.assert_allclose(scored, predictions[number], atol=1e-5, err_msg=str(frames[number].dtypes))


def test_large_weights_of_a_bag_are_learned_from_by_their_logarithm(case):
    assert Bundle.open(Location.of(case.folder / "work/model")).encoder.by_name["bag"].log_values
    assert report_of(case.job)["validations"][-1]["loss"] < 1.5


@pytest.mark.slow
def test_a_row_that_overflows_is_an_error_and_spoils_neither_the_metrics_nor_early_stopping(spark, tmp_path):
    rows = pd.DataFrame({"id": range(1000), "x": np.random.default_rng(0).normal(size=1000)}).assign(
        y=lambda x: x.x > 0
    )
    rows.loc[[750, 950], "x"] = 1e9
    rows.to_parquet(tmp_path / "rows.parquet")
    job = Job.of(
        workdir=str(tmp_path / "work"),
        input={"path": str(tmp_path / "rows.parquet"), "keys": "id"},
        label={"column": "y"},
        split={"by": "time", "column": "id", "valid": 700, "test": 900},
        features=[{"columns": "x", "encoding": "numeric", "transform": "none"}],
        model={"type": "dcn", "cross_layers": 8, "hidden": [4]},
        train={"steps": 3},
        score={"input": {"path": str(tmp_path / "rows.parquet")}},
    )
    encode(spark, job)
    model = train_here(job)
    assert np.isfinite(report_of(job)["validations"][-1]["loss"])
    test = evaluate(spark, job).metrics["test"]
    assert (test["rows"], np.isfinite(test["logloss"])) == (99, True)
    for method in (model.predict, model.explain):
        with pytest.raises(DataError, match=r"Row 751 .* not finite"):
            method(rows)
    with pytest.raises(Exception, match="prediction is not finite"):
        portable_predictions(tmp_path / "work/model", tmp_path / "onnx", rows)
    with pytest.raises(DataError, match=r"row 751, .* not finite"):
        score(spark, job)
    assert score(spark, changed(job, score__input__max_bad_rows=2, score__top=1)).rejected == 2


def test_a_probability_is_exact_far_out_in_both_tails(spark, tmp_path):
    rows = pd.DataFrame({"x": np.linspace(-1, 1, 100)}).assign(y=lambda x: x.x > 0)
    features, optimizer = (
        [{"columns": "x", "encoding": "numeric", "transform": "none"}],
        {"wide": {"learning_rate": 1.0}},
    )
    job = Job.of(
        workdir=str(tmp_path),
        label={"column": "y"},
        features=features,
        model={"type": "wide"},
        optimizer=optimizer,
        train={"steps": 3},
    )
    encode(spark, job, spark.createDataFrame(rows))
    slope = train_here(job).explain({"x": 1.0})["x"][0].as_py()
    model, far = sparkwide.load(tmp_path / "model"), pd.DataFrame({"x": np.array([-40, -17, -16, 16, 17, 25]) / slope})
    logits = model.explain(far).to_pandas().sum(axis=1)
    np.testing.assert_allclose([model.predict(far), 1 - model.predict(far)], expit([logits, -logits]), rtol=1e-4)
    np.testing.assert_allclose(
        portable_predictions(tmp_path / "model", tmp_path / "onnx", far)[:, 0], expit(logits), rtol=1e-4
    )
