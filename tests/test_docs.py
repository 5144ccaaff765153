"""The docs' examples work, their links lead somewhere, and the messages that they quote exist."""

import ast
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from sparkwide import Job
from sparkwide.cli.commands import app
from sparkwide.config.loading import parse_job
from sparkwide.config.reference import json_schema
from sparkwide.models.networks import NETWORKS
from sparkwide.models.optimizers import OPTIMIZERS
from sparkwide.tasks import TASKS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@each_page
def test_job_files_are_valid(page):
    smallest = {"workdir": "w", "label": {"column": "y"}, "features": [{"columns": ["x"]}]}
    for block in blocks(page, "toml"):
        absent = {key: value for key, value in smallest.items() if key not in tomllib.loads(block)}
        if "[[labels]]" in block:
            del absent["label"]
        assert parse_job(
            block.encode(), page.name, absent, dict.fromkeys(re.findall(r"\$\{(\w+)\}", block), "2024-05-01")
        ).workdir


@pytest.mark.parametrize("part", [*NETWORKS.values(), *OPTIMIZERS.values(), *TASKS.values()], ids=lambda x: x.__name__)
def test_the_example_in_a_docstring_makes_a_job_that_uses_its_part(part):
    example = tomllib.loads(re.search(r"(?s)Example:\n(.*)\n\n    \S", part.__doc__)[1])
    job = Job.of(**{"workdir": "w", "label": {"column": "y"}, "features": [{"columns": ["x"]}]} | example)
    rules = [OPTIMIZERS[settings.type] for _, settings in job.optimizer]
    assert part in [NETWORKS[job.model.type], TASKS[job.label.objective], *rules]


@each_page
def test_commands_parse(page):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"^(?:\S*/)?sparkwide (.*)", "".join(blocks(page, "(?:sh|bash|shell)")), re.MULTILINE):
        name, *words = shlex.split(line.removesuffix("\\"), comments=True)
        assert commands[name].make_context(name, words).args == []


@each_page
def test_keys_that_the_text_names_exist(page):
    schema = json_schema()
    sections = {name.lower(): section["properties"] for name, section in schema["$defs"].items()}
    sections |= {"input": sections["source"], "optimizer": sections["optimizers"]}
    named = re.findall(r"`(\w+)\.(?!json|html|onnx)(\w+)[` ]", page.read_text())
    known = schema["properties"].keys() & sections.keys()
    assert [f"{section}.{key}" for section, key in named if section in known and key not in sections[section]] == []


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_troubleshooting_quotes_real_messages():
    nodes = [node for file in ROOT.glob("sparkwide/**/*.py") for node in ast.walk(ast.parse(file.read_text()))]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    source = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    quoted = re.findall(r"^\| `(.*?)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert len(quoted) > 10
    assert [message for message in quoted if message not in source] == []


@pytest.mark.slow
def test_the_python_examples_run(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = [block for page in ("python.md", "serving.md") for block in blocks(ROOT / "docs" / page, "python")]
    (tmp_path / "page.py").write_text("\n".join(examples))
    assert runpy.run_path("page.py")["result"].metrics["test"]["rows"] > 400
