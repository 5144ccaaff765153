"""Extracts the part of a job that decides what `encode` writes.

That part holds no setting of the model, the optimizer or the training loop.
"""

import re
from collections.abc import Iterator
from typing import Any

from sparkwide.config import Job
from sparkwide.config.features import MODEL_KEYS
from sparkwide.config.job import stored_job
from sparkwide.errors import JobError
from sparkwide.storage.location import Location

_OF_THE_RUN = {"workdir", "encoded", "as_of", "spark", "mlflow"}
_OF_LATER_STAGES = {"model", "optimizer", "train", "evaluate", "score", "promote", "tune"}
_SECTIONS = Job.model_fields.keys() - _OF_THE_RUN - _OF_LATER_STAGES


def row_settings(job: Job) -> dict[str, Any]:
    """Returns the settings that shape the encoded rows, as the keys of a job file and with absolute paths."""
    settings = {key: value for key, value in job.settings().items() if key in ("workdir", *_SECTIONS)}
    blocks = settings.get("features", ())
    settings["features"] = [{k: v for k, v in block.items() if k not in MODEL_KEYS} for block in blocks]
    for label in settings.get("labels") or [settings["label"]]:
        label.pop("loss_weight", None)
    if job.held_out_keys != job.input.keys:
        settings["input"] = settings.get("input", {}) | {"keys": list(dict.fromkeys(job.held_out_keys))}
    settings["evaluate"] = job.evaluate.model_dump(mode="json", include={"slices", "group"})
    settings["train"] = {"learn_held_out": job.learns_held_out} | job.train.model_dump(include={"window", "refit"})
    settings |= {"as_of": job.as_of} if job.train.window else {}
    sources = [settings.get("input", {}), *settings.get("join", ())]
    for name in ("valid", "test"):
        if job.source_of(name):
            own = settings["split"][name]
            sources.append(own if isinstance(own, dict) else {"path": [own]})
            settings["split"][name] = sources[-1]
    for source in (source for source in sources if "path" in source):
        source["path"] = [str(Location.of(path)) for path in source["path"]]
    return settings


def effective(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that differ from their defaults, by dotted key.

    How columns are grouped into `[[features]]` blocks makes no difference to the result.
    """
    job = stored_job(settings)
    sections = job.model_dump(mode="json", exclude_defaults=True, include={*_SECTIONS, "evaluate", "train"})
    blocks = [one for block in job.features for one in block.one_by_one()]
    features = [(column, block.for_encoding()) for block in blocks for column in block.columns or ["a cross"]]
    sections["features"] = [column for column, _ in features]
    sections |= {f"features[{column}]#{place}": keys for place, (column, keys) in enumerate(features)}
    return dict(flat(sections))


def changed_keys(job: Job, settings: dict[str, Any]) -> list[str]:
    """Returns the keys in which the job differs from `settings`, the `row_settings` of an earlier job."""
    now = effective(row_settings(job))
    try:
        before = effective(settings)
    except JobError:
        return ["the version of sparkwide"]
    changed = [key for key in now | before if now.get(key) != before.get(key)]
    if "features" in changed:  # A new column shifts all later features, so their keys would only seem changed.
        changed = [key for key in changed if not key.startswith("features[")]
    return [re.sub(r"\]#\d+", "]", key) for key in changed]


def flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
