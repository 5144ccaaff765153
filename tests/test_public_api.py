"""The public API is what the docs show, and its list can only grow. Run as a module, this adds what is new to it."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import typer

import sparkwide
from sparkwide import ml
from sparkwide.cli.commands import app
from sparkwide.config.reference import json_schema
from tests.paths import ROOT, STORED
from tools import api_reference

LIST = STORED / "public-api.txt"


def parameters(name, function):
    for place, parameter in enumerate(x for x in inspect.signature(function).parameters.values() if x.name != "self"):
        yield f"{name}({'*' if parameter.kind == parameter.KEYWORD_ONLY else place}: {parameter.name})"


def python_api():
    for module in map(importlib.import_module, ("sparkwide", "sparkwide.config", "sparkwide.ml", "sparkwide.testing")):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__ if name[0] != "_")
    yield from ((f"sparkwide.Model.{key}", item) for key, item in vars(sparkwide.Model).items() if key[0] != "_")
    yield "sparkwide.ml.SparkwideEstimator.__init__", ml.SparkwideEstimator.__init__
    yield "sparkwide.ml.SparkwideModel.model", ml.SparkwideModel.model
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
        yield from (
            f"sparkwide {name} {option}"
            for parameter in command.params
            for option in parameter.opts
            if option[0] == "-"
        )
    schema = json_schema()
    for section, keys in (schema["$defs"] | {"Job": schema}).items():
        for key, field in keys["properties"].items():
            yield f"[{section}] {key}"
            choices = (value for kind in field.get("anyOf", [field]) for value in kind.get("enum", ()))
            yield from (f"[{section}] {key} = {value}" for value in choices)


def add_to(listing, names):
    listing.write_text("".join(f"{line}\n" for line in sorted({*listing.read_text().splitlines(), *names})))


def test_nothing_that_was_listed_is_gone():
    now = set(public_api())
    by_keyword = {re.sub(r"\(\d+:", "(*:", line) for line in now}  # an argument that has a place still has its name
    assert set(LIST.read_text().splitlines()) - now - by_keyword == set()


def test_all_that_is_public_is_listed():
    assert set(public_api()) - set(LIST.read_text().splitlines()) == set(), "run python -m tests.test_public_api"


def test_the_docs_show_all_that_is_listed():
    words = set(re.findall(r"-{0,2}\w+", "".join(page.read_text() for page in ROOT.glob("docs/*.md"))))
    assert [line for line in LIST.read_text().splitlines() if re.findall(r"-{0,2}\w+", line)[-1] not in words] == []


def test_the_reference_is_up_to_date_and_has_every_public_name():
    assert api_reference.PAGE.read_text() == api_reference.page(), "run python -m tools.api_reference"
    headings = set(re.findall(r"^#+ (.*)", api_reference.page(), re.MULTILINE))
    public = {re.sub(r"^sparkwide\.(ml\.|testing\.)?", "", path) for path, _ in python_api() if ".config." not in path}
    assert public - headings == {"SparkwideEstimator.__init__"}


def test_writing_the_list_again_takes_nothing_from_it(tmp_path):
    (listing := tmp_path / "api.txt").write_text("sparkwide.gone\n")
    add_to(listing, ["sparkwide.new"])
    assert listing.read_text() == "sparkwide.gone\nsparkwide.new\n"


if __name__ == "__main__":
    add_to(LIST, public_api())
