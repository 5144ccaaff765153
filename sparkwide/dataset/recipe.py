"""The part of a job that decides what `encode` writes."""

from typing import Any

from sparkwide.config import Job
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import fingerprint

_SECTIONS = ("seed", "input", "derive", "history", "label", "split", "sample", "features")


def row_settings(job: Job) -> dict[str, Any]:
    """As keys of a job file, with absolute paths."""
    settings = {key: value for key, value in job.settings().items() if key in ("workdir", *_SECTIONS)}
    settings["evaluate"] = job.evaluate.model_dump(mode="json", include={"slices", "group"})
    settings["train"] = {"learn_held_out": job.train.learn_held_out}
    sources = [settings.get("input", {})]
    for name in ("valid", "test"):
        if job.source_of(name):
            own = settings["split"][name]
            sources.append(own if isinstance(own, dict) else {"path": [own]})
            settings["split"][name] = sources[-1]
    for source in (source for source in sources if "path" in source):
        source["path"] = [str(Location.of(path)) for path in source["path"]]
    return settings


def section_fingerprints(settings: dict[str, Any]) -> dict[str, str]:
    job = Job.of(**settings)
    return {key: fingerprint(getattr(job, key)) for key in (*_SECTIONS, "evaluate", "train")}


def changed_sections(job: Job, settings: dict[str, Any]) -> list[str]:
    now, before = section_fingerprints(row_settings(job)), section_fingerprints(settings)
    return [key for key in now if now[key] != before[key]]
