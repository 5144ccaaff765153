"""What a release offered and stored keeps working. Run as a module, this writes an example of today's formats."""

import ast
import importlib
import inspect
import json
import shutil
import sys
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import tomli_w
import typer

import sparkwide
from sparkwide import ml
from sparkwide.cli.commands import app
from sparkwide.config.reference import json_schema
from sparkwide.dataset.stage import encode
from sparkwide.errors import Interrupted
from sparkwide.pipeline import spark_for
from sparkwide.training.plan import Training
from tests import generated
from tests.running import changed, report_of, train_here

STORED = Path(__file__).parent / "stored"
VERSIONS = sorted(STORED.glob("version-*"))
SOURCE = "s3a://example/clicks.parquet"


def parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        yield f"{name}({'*' if parameter.kind == parameter.KEYWORD_ONLY else place}: {parameter.name})"


def python_api():
    for module in map(importlib.import_module, ("sparkwide", "sparkwide.config", "sparkwide.ml", "sparkwide.testing")):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)
    for prefix, kind in (
        ("sparkwide", sparkwide.Model),
        ("sparkwide.ml", ml.SparkwideEstimator),
        ("sparkwide.ml", ml.SparkwideModel),
    ):
        yield from ((f"{prefix}.{kind.__name__}.{key}", item) for key, item in vars(kind).items() if key[0] != "_")
    for kind in (ml.SparkwideEstimator, ml.SparkwideModel):
        yield f"sparkwide.ml.{kind.__name__}.__init__", kind.__init__
    yield from ((f"sparkwide.Job.{key}", getattr(sparkwide.Job, key)) for key in ("of", "settings"))
    yield from ((f"sparkwide.Result.{key}", None) for key in sparkwide.Result.__annotations__)


def airflow_api():
    """From the source, since Airflow lives in another environment."""
    folder = Path(sparkwide.__file__).with_name("airflow")
    statements = [node for file in folder.glob("*.py") for node in ast.parse(file.read_text()).body]
    (names,) = [n.value for n in statements if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) == "__all__"]
    signatures = {node.name: node.args for node in statements if isinstance(node, ast.FunctionDef)}
    for name in ast.literal_eval(names):
        yield (path := f"sparkwide.airflow.{name}")
        yield from (f"{path}({place}: {argument.arg})" for place, argument in enumerate(signatures[name].args))
        yield from (f"{path}(*: {argument.arg})" for argument in signatures[name].kwonlyargs)


def public_api():
    for path, item in python_api():
        yield path
        yield from parameters(path, item) if inspect.isfunction(item) else ()
    yield from airflow_api()
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"sparkwide {name} {option}" for parameter in command.params for option in parameter.opts)
    schema = json_schema()
    for section, keys in (schema["$defs"] | {"Job": schema}).items():
        for key, field in keys["properties"].items():
            yield f"[{section}] {key}"
            yield from (f"[{section}] {key} = {value}" for value in field.get("enum", ()))


def test_the_public_api_is_the_listed_one():
    assert sorted(public_api()) == (STORED / "public-api.txt").read_text().splitlines()


def rows():
    return generated.clicks(300, seed=7)


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    shutil.copytree(request.param, folder := tmp_path / "stored")
    job = sparkwide.load_job(folder / "job.toml", {"workdir": str(folder)})
    return folder, job, json.loads((folder / "expected.json").read_text())


def test_a_stored_bundle_predicts_the_same(stored):
    folder, _, expected = stored
    np.testing.assert_allclose(
        sparkwide.load(folder / "model").predict(expected["rows"]), expected["predictions"], atol=1e-6
    )


def test_stored_rows_and_a_stored_checkpoint_resume_to_the_same_model(stored):
    folder, job, expected = stored
    shutil.rmtree(folder / "model")
    np.testing.assert_allclose(train_here(job).predict(expected["rows"]), expected["predictions"], atol=1e-4)
    assert report_of(job)["resumed_from_step"] > 0


def write_example(folder):
    path = generated.write(rows(), folder.parent / "clicks.parquet")
    job = sparkwide.Job.of(
        **generated.settings(
            folder, path, workdir=str(folder), model={"embedding_dim": 2, "hidden": [4], "batch_norm": True}
        )
    )
    with spark_for(job) as spark:
        encode(spark, job)
    # The example must not remember where it was made.
    manifest = folder / "encoded/manifest.json"
    manifest.write_text(manifest.read_text().replace(path, SOURCE).replace(str(folder), "."))
    job, stop = changed(job, input__path=SOURCE), Event()
    stop.set()
    with pytest.raises(Interrupted):
        train_here(changed(job, train__shard_tables=True), replicas=2, stop=stop)
    early = shutil.copytree(Training.of(job).checkpoints.root.path, folder.parent / "early")
    examples = [row | {"at": row["at"].isoformat()} for row in generated.clicks(20, seed=8).to_pylist()]
    expected = {"rows": examples, "predictions": train_here(job).predict(examples).tolist()}
    for leftover in (folder / "checkpoints", folder / "logs"):
        shutil.rmtree(leftover)
    for leftover in (folder / "train.json", Path(path), *folder.rglob(".*.crc")):
        leftover.unlink()
    shutil.move(early, folder / "checkpoints")
    (folder / "expected.json").write_text(json.dumps(expected))
    (folder / "job.toml").write_text(tomli_w.dumps(job.settings() | {"workdir": "."}))


if __name__ == "__main__":
    (STORED / "public-api.txt").write_text("".join(f"{line}\n" for line in sorted(public_api())))
    for target in sys.argv[1:]:
        write_example(Path(target).resolve())
