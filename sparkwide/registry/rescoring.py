"""Remembers which model wrote which predictions, and says how to write again those of a rolled-back model."""

import os
import re
import shlex
from datetime import UTC, datetime
from typing import Any

import tomlkit

from sparkwide.config import Job
from sparkwide.inference.scoring.sinks import PredictionsManifest
from sparkwide.registry.journal import Journal, Written
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer

_SECRET = re.compile(r"(?i)secret|password|token|credential|[._]key\b|(access|account|api)key|://[^/@]*:[^/@]*@")


def remember(journal: Journal, job: Job, predictions: PredictionsManifest, *, is_repeatable: bool) -> None:
    """Records the predictions in the journal, with a job file that scores the same rows again."""
    assert job.score
    settings = job.settings()
    withheld = [key for key, value in job.spark.items() if _SECRET.search(f"{key} {value}")]
    settings["spark"] = {key: value for key, value in job.spark.items() if key not in withheld}
    settings["score"] |= {"model": str(journal.root)}
    settings.pop("mlflow", None)
    name = f"{fingerprint(predictions.target)}.toml" if is_repeatable else None
    if name:
        (journal.folder_of(job.as_of) / name).write_bytes(tomlkit.dumps(_literal(settings)).encode())
    written = Written(
        target=predictions.target,
        model_id=predictions.model_id,
        at=datetime.now(UTC),
        drift=dict(sorted(predictions.drift.items(), key=lambda item: item[1])[-1:]),
        job_file=name,
        directory=os.getcwd(),
        withheld=tuple(withheld),
    )
    journal.note_written(job.as_of, written)


def advice(root: Location, pointer: Pointer) -> str:
    """Returns a text that names the predictions of rolled-back models, and the commands that write them again."""
    journal, latest = Journal(root), pointer.rolled_back[-1]
    records = journal.records()
    writes = sorted(((written, x.date) for x in records for written in x.written), key=lambda pair: pair[0].at)
    standing = {written.target: (written, date) for written, date in writes}
    bad = [(written, date) for written, date in standing.values() if pointer.was_rolled_back(written.model_id)]
    lines = []
    if bad:
        lines += ["These predictions come from a model that was rolled back:"]
        lines += [f"  {written.target} (model {written.model_id})" for written, _ in bad]
    if commands := [_command(x, journal.folder_of(date) / x.job_file) for x, date in bad if x.job_file]:
        lines += ["To write them again with the right model, run:", *(f"  {command}" for command in commands)]
    if withheld := sorted({key for written, _ in bad for key in written.withheld}):
        lines += [f"Secrets are not saved, so add these settings with --set: {', '.join(withheld)}."]
    if by_hand := [written.target for written, _ in bad if not written.job_file]:
        lines += [f"The rows of {', '.join(by_hand)} came from a DataFrame, so run their program again."]
    if not any(record.judgement for record in records if record.date == latest.as_of):
        since = f" for {latest.as_of} and each later day" if latest.as_of else ""
        lines += [
            f"An earlier release promoted model {latest.model_id}, and kept no list of its predictions. "
            f"They have that model_id. Run `sparkwide score` again{since}."
        ]
    return "\n".join(lines)


def _command(written: Written, job_file: Location) -> str:
    command = shlex.join(["sparkwide", "score", str(job_file)])
    is_elsewhere = written.directory != os.getcwd() and os.path.isdir(written.directory)
    return f"cd {shlex.quote(written.directory)} && {command}" if is_elsewhere else command


def _literal(value: Any) -> Any:
    """Returns settings as a job file must hold them: with no nulls, and with nothing that looks like a variable."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_literal, value))
    return value.replace("${", "$${") if isinstance(value, str) else value
