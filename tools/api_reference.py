"""Writes docs/api.md from the docstrings of the public API: `python -m tools.api_reference`.

It reads the source and imports nothing, since Airflow lives in another environment.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/api.md"

_INTRODUCTION = """\
# Reference of the Python API

<!-- Made by `python -m tools.api_reference` from the docstrings. -->

[The Python API](python.md) shows these at work. The classes in `sparkwide.config` are the sections of
[the job file](job-file.md), and take its keys as arguments: `Source` for `[input]`, `Feature`, `Optimizers` with an
`Optimizer` for each part, and `Aggregate`, `Evaluate`, `History`, `Join`, `Label`, `Mlflow`, `Model`, `Promote`,
`Sample`, `Score`, `Split`, `Train` and `Tune`.
"""
DEFINITIONS = {
    "sparkwide": {
        "job_file.py": ["load_job"],
        "config/job.py": ["Job"],
        "pipeline.py": ["run", "Result", "promote", "rollback"],
        "diagnosis.py": ["doctor"],
        "inference/model.py": ["load", "Model"],
        "dataset/stream/reader.py": ["open_reader"],
        "errors.py": ["SparkwideError", "JobError", "DataError", "TrainingError"],
    },
    "sparkwide.ml": {"ml.py": ["SparkwideEstimator", "SparkwideModel"]},
    "sparkwide.airflow": {"airflow/factory.py": ["daily_dag"]},
    "sparkwide.testing": {"testing.py": ["sparkwide_spark", "run_job"]},
}
"""By public module, the files that define its names."""
_ONLY_MEMBERS = {"Job": {"of", "settings"}, "SparkwideModel": {"model"}}
_LONGEST_LINE = 100


def page() -> str:
    parts = [_INTRODUCTION]
    for module, files in DEFINITIONS.items():
        parts.append(f"## {module}\n")
        for file, names in files.items():
            tree = ast.parse((ROOT / "sparkwide" / file).read_text())
            by_name = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
            for name in names:
                parts += _entry(name, by_name[name], "###")
    return "\n".join(parts)


def _entry(name: str, node: ast.FunctionDef | ast.ClassDef, level: str) -> Iterator[str]:
    yield f"{level} {name}\n"
    methods = [member for member in node.body if isinstance(member, ast.FunctionDef)]
    if isinstance(node, ast.FunctionDef) and not _is_used_without_a_call(node):
        yield _signature(name, node)
    elif name not in _ONLY_MEMBERS and name != "Model":  # users do not build those themselves
        yield from (_signature(name, method) for method in methods if method.name == "__init__")
    if not (docstring := ast.get_docstring(node)):
        raise ValueError(f"{name} is public, so it needs a docstring.")
    yield _markdown(docstring)
    if isinstance(node, ast.ClassDef):
        if name not in _ONLY_MEMBERS:
            yield from _fields(name, node)
        for method in methods:
            if not method.name.startswith("_") and method.name in _ONLY_MEMBERS.get(name, {method.name}):
                yield from _entry(f"{name}.{method.name}", method, f"{level}#")


def _is_used_without_a_call(function: ast.FunctionDef) -> bool:
    return any(re.match(r"property|pytest\.fixture", ast.unparse(mark)) for mark in function.decorator_list)


def _fields(name: str, kind: ast.ClassDef) -> Iterator[str]:
    for field, following in pairwise(kind.body):
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr):
            yield f"#### {name}.{ast.unparse(field.target)}\n"
            yield _markdown(inspect.cleandoc(ast.literal_eval(following.value)))


def _signature(name: str, function: ast.FunctionDef) -> str:
    """Leaves out the annotations, which an editor shows, and private defaults."""
    for argument in (node for node in ast.walk(function.args) if isinstance(node, ast.arg)):
        argument.annotation = None
    arguments = re.sub(r"=_\w+", "=...", re.sub(r"^(self|cls)(, )?", "", ast.unparse(function.args)))
    if len(name + arguments) > _LONGEST_LINE:
        arguments = "\n" + "".join(f"    {argument},\n" for argument in arguments.split(", "))
    return f"```\n{name}({arguments})\n```\n"


def _markdown(docstring: str) -> str:
    """Turns a section `Args:` into a list."""
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", docstring.replace("Args:\n", ""), flags=re.MULTILINE)
    return re.sub(r"^ {8}", "  ", text, flags=re.MULTILINE) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
