"""Turns the text of a job file, with the changes from the command line, into a `Job`."""

import codecs
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sparkwide.config.job import Job
from sparkwide.config.variables import DatedRows, fill, literal
from sparkwide.errors import JobError


def parse_job(content: bytes, name: str, settings: Mapping[str, Any] = {}, variables: Mapping[str, str] = {}) -> Job:
    """Parses a job file's content. `settings` maps dotted keys to the values that replace those in the file."""
    try:
        document = tomllib.loads(decoded(content))
    except UnicodeDecodeError:
        raise JobError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise JobError(f"{name} is not valid TOML: {error}") from None
    for key, value in settings.items():
        assign(document, key, value)
    defaults = document.pop("vars", {})
    if not isinstance(defaults, dict):
        raise JobError("vars must be a table of names and their texts.")
    known = {key: str(value) for key, value in defaults.items()} | dict(variables)
    by_date, document = DatedRows.of(document, known), fill(document, known)
    if "date" in known:
        document.setdefault("as_of", known["date"])
    if isinstance(document.get("spark"), dict):
        document["spark"] = _flattened(document["spark"])
    job = Job.of(**document)
    job._by_date = by_date
    return job


def with_settings(job: Job, settings: Mapping[str, Any]) -> Job:
    """Returns a validated copy of `job` in which the dotted keys of `settings` have their new values."""
    document = job.settings()
    for key, value in settings.items():
        assign(document, key, value)
    changed = Job.of(**document)
    changed._by_date, changed._chosen = job._by_date, job._chosen
    return changed


def with_chosen(job: Job, chosen: dict[str, Any]) -> Job:
    """Returns the job with sections that were chosen from its data, as far as it does not give them itself."""
    given, by_date = job.settings(), job._by_date
    added = {key: value for key, value in chosen["input"].items() if key not in given.get("input", {})}
    document = chosen | given | {"features": chosen["features"], "input": given.get("input", {}) | added}
    document["label"] = chosen["label"] | given.get("label", {})
    if job.labels:
        del document["label"]
    document["split"] = job.split.over(chosen["split"])
    if by_date.sections:
        by_date = replace(by_date, sections=by_date.sections | {"input": by_date.sections["input"] | literal(added)})
    completed = Job.of(**document)
    completed._by_date, completed._chosen = by_date, chosen
    return completed


def parse_value(text: str) -> Any:
    """Parses `text` as a TOML value, or returns it unchanged if it is not one."""
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except ValueError:
        return text
    return value


def decoded(content: bytes) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if wide else "utf-8-sig")


def assign(document: dict[str, Any], key: str, value: Any) -> None:
    """Sets the value at a dotted key, such as `features.0.use`, in a parsed job file."""
    if key.startswith("spark."):  # The names of Spark's settings contain dots.
        steps = ["spark", "spark." + key.removeprefix("spark.").strip('"').removeprefix("spark.")]
    else:
        steps = key.replace("[", ".").replace("]", "").split(".")
    node: Any = document
    try:
        for step in steps[:-1]:
            node = node[int(step)] if isinstance(node, list) else node.setdefault(step, {})
        node[int(steps[-1]) if isinstance(node, list) else steps[-1]] = value
    except (ValueError, IndexError, AttributeError, TypeError):
        raise JobError(f"Cannot set {key}: the job has no such place. Lists count from 0: features.0.use.") from None


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Joins nested tables into dotted keys, since TOML reads an unquoted `spark.driver.memory` as nested tables."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
