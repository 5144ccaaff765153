"""Gives a workdir one writer at a time, which first makes sure that nobody else's files are in the way."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from typing import Any, TypeVar, cast

from sparkwide.config import Job
from sparkwide.errors import JobError
from sparkwide.progress import log
from sparkwide.storage import ownership
from sparkwide.storage.leases import Holder, Lease
from sparkwide.storage.location import Location
from sparkwide.storage.publishing import check_target, reading
from sparkwide.storage.workdir import Workdir

Stage = TypeVar("Stage", bound=Callable[..., Any])


@contextmanager
def claim(job: Job, *stages: str) -> Iterator[None]:
    """Holds the workdir for these stages. A claim for several stages may have claims for single ones inside it.

    Jobs that share encoded rows take turns to encode, so that the later one finds them up to date. The later stages
    keep other runs from replacing the rows.
    """
    workdir, encoded = Workdir.of(job.workdir), encoded_of(job)
    with writing(workdir), ExitStack() as held:
        for place in (place for stage in stages for place in workdir.replaced_by(stage)):
            ownership.check(place)
        if stages == ("encode",):
            tell = cache(lambda holder: log.info("encode: waiting for %s, which has %s", holder, encoded))
            with suppress(OSError):  # Rows that are up to date need no write permission.
                held.enter_context(Lease(encoded.followed().parent, f"encoding-{encoded.followed().name}").alone(tell))
        if "encode" in stages:
            check_target(encoded)
        else:
            held.enter_context(reading(encoded))
            _mark_if_shared(encoded, workdir)
        yield


def claiming(name: str) -> Callable[[Stage], Stage]:
    """Returns a decorator that runs a stage's function, which takes a session and a job, within a `claim`."""

    def decorate(stage: Stage) -> Stage:
        @wraps(stage)
        def claimed(spark: Any, job: Job, *arguments: Any, **options: Any) -> Any:
            with claim(job, name):
                return stage(spark, job, *arguments, **options)

        return cast(Stage, claimed)

    return decorate


@contextmanager
def writing(workdir: Workdir) -> Iterator[None]:
    def refuse(holder: Holder) -> None:
        raise JobError(f"The workdir {workdir.root} is in use by {holder}. Wait until that ends, or use another.")

    with Lease(workdir.root, "workdir", _team()).alone(refuse):
        yield


def encoded_of(job: Job) -> Location:
    return Location.of(job.encoded) if job.encoded else Workdir.of(job.workdir).encoded


def _mark_if_shared(encoded: Location, workdir: Workdir) -> None:
    mark = encoded / ownership.SHARED
    own = encoded.followed() == workdir.root.followed() / workdir.encoded.name
    if not own and (encoded / ownership.MANIFEST).exists() and not mark.exists():
        with suppress(OSError):
            mark.write_bytes(b"")


def _team() -> tuple[str, str] | None:
    """Returns the cluster and the task from TF_CONFIG, if it is set. A cluster's processes count as one training."""
    with suppress(LookupError, TypeError, ValueError):  # The train stage reports a malformed TF_CONFIG.
        config = json.loads(os.environ["TF_CONFIG"])
        return json.dumps(config["cluster"], sort_keys=True), json.dumps(config["task"], sort_keys=True)
    return None
