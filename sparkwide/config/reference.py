"""Generates the job file's JSON Schema and its reference page from the pydantic models.

`python -m sparkwide.config.reference` writes them into docs/.
"""

import json
from pathlib import Path
from typing import Any

from sparkwide.config.job import Job

_HEADINGS = {
    "Job": "Top level", "Source": "[input]", "Join": "[[join]]", "Aggregate": "[[aggregate]]",
    "History": "[history]", "Label": "[label], [[labels]]", "Split": "[split]",
    "Sample": "[sample]", "Feature": "[[features]]", "Model": "[model]", "Optimizers": "[optimizer]",
    "Optimizer": "[optimizer.wide], [optimizer.embeddings], [optimizer.layers]", "Train": "[train]",
    "Evaluate": "[evaluate]", "Score": "[score]", "Promote": "[promote]", "Tune": "[tune]", "Range": "A range",
    "Mlflow": "[mlflow]",
}  # fmt: skip
_TYPE_NAMES = {"string": "text", "integer": "integer", "number": "number", "boolean": "true, false", "object": "table"}

_INTRODUCTION = """\
# The job file

<!-- Made by `python -m sparkwide.config.reference` from sparkwide/config. -->

A job needs `workdir`, `[input]`, `[label]` and `[[features]]`. An unknown key is an error. Relative paths start at the
working directory. Where a list is expected, a single value will do.

| On the command line | Effect |
| --- | --- |
| `--set train.epochs=5` | Replaces a key, with a TOML value or else text. Lists count from 0: `features.1.use`. |
| `--var date=2024-05-01` | Fills `${date}` in any value. `[vars]` holds defaults, and `$${` is a literal `${`. |
| `--force` | Redoes a stage whose inputs and settings have not changed. |

A variable stays text. In SQL it is escaped between quotes, and outside them must be one name or number.

| Exit status | Meaning |
| --- | --- |
| 0 | Done |
| 2 | A mistake in the job file or the data |
| 3 | Refused by the promotion gate |
| 1 | Anything else |

For completion in an editor, save `sparkwide schema` (or [job.schema.json](job.schema.json)) beside the job file, and
make its first line `#:schema job.schema.json`.
"""


def json_schema() -> dict[str, Any]:
    schema = Job.model_json_schema()
    scalar = {"type": ["string", "number", "boolean"]}
    schema["properties"]["vars"] = {
        "type": "object",
        "additionalProperties": scalar,
        "description": "Defaults for `${name}`.",
    }
    del schema["$defs"]["Optimizers"]["required"]  # The defaults are filled in before validation.
    schema["required"].remove("label")  # A job may give `labels` instead.
    del schema["$defs"]["Label"]["required"]  # Retrieval needs no column.
    return schema


def reference_page() -> str:
    schema = json_schema()
    sections = schema["$defs"] | {"Job": schema}
    lines = [_INTRODUCTION]
    for name, heading in _HEADINGS.items():
        section = sections[name]
        lines += [
            f"## {heading}\n",
            f"{section['description']}\n",
            "| Key | Type | Default | Meaning |",
            "| --- | --- | --- | --- |",
        ]
        for key, field in section["properties"].items():
            is_inherited = name == "Join" and field == sections["Source"]["properties"].get(key)
            if "description" in field and not is_inherited:
                default = field.get("default")
                shown = (
                    "required"
                    if key in section.get("required", ())
                    else ""
                    if default in (None, [])
                    else f"`{json.dumps(default)}`"
                )
                lines.append(f"| `{key}` | {_type_of(field)} | {shown} | {' '.join(field['description'].split())} |")
        lines.append("")
    return "\n".join(lines)


def _type_of(field: dict[str, Any]) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "anyOf" in field:
        return " or ".join(dict.fromkeys(_type_of(choice) for choice in field["anyOf"] if choice.get("type") != "null"))
    if field.get("type") == "array":
        return f"list of {_type_of(field.get('items') or field['prefixItems'][0])}"
    return _TYPE_NAMES[field.get("type", "object")]


if __name__ == "__main__":
    Path("docs/job-file.md").write_text(reference_page())
    Path("docs/job.schema.json").write_text(json.dumps(json_schema(), indent=2, ensure_ascii=False) + "\n")
