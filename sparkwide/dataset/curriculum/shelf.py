"""Keeps a run's partitions, either in the store of days that daily runs share or inside the run's encoded data."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import quote, unquote

from sparkwide.config import Job
from sparkwide.dataset.days.record import Day, Stored
from sparkwide.dataset.parent import BundleData
from sparkwide.dataset.partition import Partition, PartitionManifest
from sparkwide.storage import dates, ownership
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer
from sparkwide.storage.publishing import publishing
from sparkwide.storage.workdir import store_of_days

_FINGERPRINT = re.compile(r"[0-9a-f]{16}")


def store_of(job: Job) -> Location | None:
    """Returns the job's store of days. Only a job that has a date, and warm starts or a window, stores its days."""
    return store_of_days(job.workdir, job.as_of) if job.train.init_from or job.train.window else None


@dataclass(frozen=True)
class Shelf:
    """A partition in the store lies at STORE/DATE/FINGERPRINT, and never changes once it is published."""

    store: Location | None
    draft: Location
    final: Location
    """The folder that the `draft` of the run's encoded data will become."""

    def folder(self, date: str, fingerprint: str) -> Location:
        return self._day(date) / fingerprint

    @contextmanager
    def adding(self, folder: Location) -> Iterator[Location]:
        """Yields the place in which to write the partition that is to lie in `folder`."""
        if self.store:
            with publishing(folder, PartitionManifest.FILE) as draft:
                yield draft
        else:
            yield folder

    def published(self, folder: Location) -> Location:
        """Returns where a folder will lie once the run's encoded data is published."""
        is_in_draft = folder.is_within(self.draft)
        return Location(self.final.uri + folder.uri.removeprefix(self.draft.uri)) if is_in_draft else folder

    def name_of(self, partition: Partition) -> Stored:
        return Stored(folder=str(self.published(partition.root)), fingerprint=partition.manifest.fingerprint)

    def holds(self, partition: Partition) -> bool:
        """Returns whether the partition lies here, and so will stay for as long as the run needs it."""
        return partition.root.is_within(self.store or self.draft)

    def dates(self) -> list[str]:
        names = (unquote(child.name) for child in (self.store.children() if self.store else ()))
        return [name for name in names if dates.end_of(name)]

    def of_day(self, date: str) -> list[Partition]:
        """Returns the stored versions of a day's rows, newest first."""
        found = (x for x in map(Partition.find, self._folders(date)) if x and x.manifest.is_whole)
        return sorted(found, key=lambda partition: -partition.manifest.written_at)

    def prune(self, job: Job, needed: Iterable[Day], also: Iterable[Location]) -> None:
        """Removes the partitions that neither this run nor a model that the live pointer keeps refers to.

        A backfill removes nothing, since it does not know what later runs need.
        """
        stored = self.dates()
        if not self.store or any(dates.is_before(job.as_of or "", date) for date in stored):
            return
        days = [*needed, *(day for model in _kept_models(job) for day in model.data.days)]
        kept = {*also, *(Location(x.folder) for day in days for x in (day.partition, day.pending) if x)}
        for date in stored:
            for folder in set(self._folders(date)) - kept:
                ownership.remove(folder, PartitionManifest.FILE)
            with suppress(OSError):  # Another run may be adding to the day at this moment.
                if not self._day(date).files():
                    self._day(date).delete()

    def _day(self, date: str) -> Location:
        return self.store / quote(date or "undated", safe="") if self.store else self.draft / "partitions"

    def _folders(self, date: str) -> list[Location]:
        return [child for child in self._day(date).children() if _FINGERPRINT.fullmatch(child.name)]


def _kept_models(job: Job) -> Iterator[BundleData]:
    """Yields the models that a later run may continue from."""
    paths = (job.promote.to if job.promote else None, job.train.init_from)
    for root in {Location.of(path) for path in paths if path}:
        pointer = Pointer.find(root)
        folders = [Pointer.bundle_folder(root, entry.model_id) for entry in pointer.promotions] if pointer else [root]
        yield from filter(None, map(BundleData.find, folders))
