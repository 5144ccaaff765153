"""Saves a bundle as an MLflow model, with its signature, an example, its requirements and sparkwide's own code."""

from importlib import metadata, resources
from importlib.resources.abc import Traversable
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature, infer_signature
from mlflow.types.schema import AnyType, ColSpec, DataType, Schema

from sparkwide.inference.portable_inputs import examples_for
from sparkwide.inference.predictor import Predictor
from sparkwide.models.bundle import NETWORK, Bundle, BundleManifest
from sparkwide.online.derive import Expressions
from sparkwide.storage.location import Location
from sparkwide.tracking.pyfunc import Served

_TO_SERVE = ("numpy", "onnxruntime", "pandas", "psutil", "pyarrow", "pydantic", "xxhash")


def save_model(bundle: Bundle, scratch: Path) -> Path:
    """Saves the model in an empty folder, and returns the model's own folder within it."""
    predictor = Predictor(bundle)
    for name in (BundleManifest.FILE, *bundle.manifest.scoring_files):
        (predictor.bundle.root / name).copy_to(Location.of(scratch) / "bundle" / name)
    _copy(resources.files("sparkwide"), scratch / "sparkwide")
    inputs = _inputs(predictor)
    example = _example(predictor, inputs)
    outputs = infer_signature(model_output=Served(str(scratch / "bundle")).predict(example)).outputs
    mlflow.pyfunc.save_model(
        str(scratch / "model"),
        loader_module="sparkwide.tracking.pyfunc",
        data_path=str(scratch / "bundle"),
        code_paths=[str(scratch / "sparkwide")],  # No index has sparkwide, so a requirement could not fetch it.
        pip_requirements=_requirements(predictor),
        signature=ModelSignature(inputs, outputs),
        input_example=example,
    )
    return scratch / "model"


def _inputs(predictor: Predictor) -> Schema:
    """Lists every column that a request may have, since MLflow drops the others."""
    encoder, completer = predictor.encoder, predictor.completer
    sources = [x for step in completer.steps.values() for name in step.makes for x in step.reads[name]]
    columns = {name.lower(): name for name in (*encoder.scoring_columns, *sources)}.values()

    def is_required(column: str) -> bool:
        is_own = column in encoder.scoring_columns and column.lower() not in completer.optional
        return is_own and not encoder.spelling_of(column).missing_rate

    return Schema([ColSpec(_type_of(predictor, x), x, required=is_required(x)) for x in columns])


def _type_of(predictor: Predictor, column: str) -> DataType | AnyType:
    """Returns text for all but lists and amounts. As a number, 007 would become 7, and a long id would be rounded."""
    features = [x for x in predictor.encoder.features if column in (*x.columns, x.values) and not x.is_cross]
    derived = (step for step in predictor.completer.steps.values() if isinstance(step, Expressions))
    sql_type = next((step.sql_types[column] for step in derived if column in step.sql_types), "")
    if sql_type.endswith("]") or any((x.is_bag and not x.separator) or x.TOKEN == "vector" for x in features):
        return AnyType()  # With MLflow's own Array, its server takes a request of several rows for one row.
    is_amount = features and all(x.TOKEN == "number" for x in features)
    return DataType.double if is_amount or sql_type.startswith(("DOUBLE", "FLOAT")) else DataType.string


def _example(predictor: Predictor, inputs: Schema) -> pd.DataFrame:
    """Returns a made-up row, since the values of a hashed column may not reach a tracking server."""
    row = next(examples_for(predictor.encoder, predictor.vocabularies))
    types = inputs.input_dict()
    casts = {DataType.string.name: str, DataType.double.name: float}
    return pd.DataFrame([{x: casts.get(getattr(types[x].type, "name", ""), list)(value) for x, value in row.items()}])


def _requirements(predictor: Predictor) -> list[str]:
    names = list(_TO_SERVE)
    if any(isinstance(step, Expressions) for step in predictor.completer.steps.values()):
        names.append("duckdb")
    if NETWORK not in predictor.bundle.manifest.sizes:
        names += ["tensorflow", "keras"]
    # Without this, MLflow would add its whole distribution, which holds pyarrow back.
    return [f"mlflow-skinny=={mlflow.__version__}", *(f"{name}=={metadata.version(name)}" for name in names)]


def _copy(source: Traversable, target: Path) -> None:
    """Copies a package's files, which lie in a zip file if it came through --py-files."""
    if source.is_file():
        target.write_bytes(source.read_bytes())
    elif source.name != "__pycache__":
        target.mkdir()
        for child in source.iterdir():
            _copy(child, target / child.name)
