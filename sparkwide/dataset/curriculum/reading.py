"""Finds or encodes the partition of each day that a run looks at. A day is encoded again only if it has changed."""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sparkwide.config import Evaluate, Job
from sparkwide.dataset.curriculum.rewriting import adapted
from sparkwide.dataset.curriculum.shelf import Shelf
from sparkwide.dataset.days.record import Day
from sparkwide.dataset.encoded import Recipe
from sparkwide.dataset.key_columns import KeyFormat
from sparkwide.dataset.partition import Partition
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.recipe import effective, row_settings
from sparkwide.dataset.writing import write_partition
from sparkwide.errors import NoFiles, NoRows
from sparkwide.progress import log
from sparkwide.sources import formats, versions
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import Location

_OF_LABELS = ("label", "input.time", "sample.negatives", "sample.source_negatives")
_OF_THE_ENCODER = ("features", "train.")
_OF_THE_SPLIT = ("seed", "split.", "sample.valid", "sample.test", "evaluate.", "input.keys")


@dataclass(frozen=True)
class DayReader:
    plan: Plan
    """The plan of the run's own day."""
    keys: KeyFormat
    shelf: Shelf

    def today(self, date: str, *, force: bool) -> Partition:
        name = self._fingerprint(self.plan)
        folder = self.shelf.folder(date, name) if self.shelf.store else self.shelf.draft
        return (not force and Partition.find(folder)) or self._written(self.plan, folder, name)

    def earlier(self, date: str) -> Partition:
        """Returns an earlier day's rows as its source has them now, or as the store has if the source is gone."""
        stored = [partition for partition in self.shelf.of_day(date) if self.has_same_labels(partition)]
        try:
            if job := self.plan.job.on(date):
                wanted = _of_training_rows(row_settings(job))
                for partition in (x for x in stored if x.manifest.columns == self.keys.columns):
                    is_alike = _of_training_rows(partition.manifest.recipe.settings) == wanted
                    if is_alike and not self.has_changed(date, partition):
                        return partition
                job = job.model_copy(update={"split": job.split.holding_nothing_out()})
                return self._encoded(date, self._plan_of(job))
        except (NoFiles, NoRows):
            if not stored:
                raise
        if not stored:
            raise NoFiles("The input cannot be read for another date, and no run has stored this day.")
        return self.adapted(date, stored[0])

    def again(self, date: str, recipe: Recipe) -> Partition:
        """Returns the rows of an earlier run that did not store them, read and split as that run did."""
        job, before = self.plan.job, recipe.job
        sample = job.sample.model_copy(update=before.sample.model_dump(include={"valid", "test"}))
        changes = {key: getattr(before, key) for key in ("input", "split", "seed")} | {"sample": sample}
        return self._encoded(date, self._plan_of(job.model_copy(update=changes), recipe))

    def adapted(self, date: str, partition: Partition) -> Partition:
        return adapted(self.plan.spark, self.keys, self.shelf, date, partition)

    def has_same_labels(self, partition: Partition) -> bool:
        ours, theirs = row_settings(self.plan.job), partition.manifest.recipe.settings
        return _of_labels(ours) == _of_labels(theirs)

    def has_news(self, day: Day) -> bool:
        """Returns whether a day's source has changed, or its files have arrived, since this record of it was made."""
        if partition := Partition.named_by(day.partition):
            return self.has_changed(day.date, partition)
        if day.state == "missing" and (job := self.plan.job.on(day.date)) and job.input.is_files:
            with suppress(NoFiles, NoRows):
                return bool(formats.list_files(job.input))
        return False

    def has_changed(self, date: str, partition: Partition) -> bool:
        """Returns whether the day's source holds other rows than the partition. One that is gone has not changed.

        A source that holds other days too gets a new version with each of them, so then its rows are compared.
        """
        if (job := self.plan.job.on(date)) is None:
            return False
        try:
            version = versions.of_files(formats.list_files(job.input)) if job.input.is_files else None
            if version and (version == partition.manifest.sources["input"] or not job.input.where):
                return bool(version != partition.manifest.sources["input"])
            plan = self._plan_of(job)
            if (version := plan.main.version) and version == partition.manifest.sources["input"]:
                return False
            return plan.digest(self.keys.encoder) not in (0, partition.manifest.survey.digest)
        except (NoFiles, NoRows):
            return False

    def _plan_of(self, job: Job, recipe: Recipe | None = None) -> Plan:
        """Opens another day's input. A column that only features read may be absent, since features are added."""
        job = job.model_copy(update={"evaluate": Evaluate(), "score": None})
        required = self.plan.sources_of([*job.outcome_columns, *filter(None, [job.time_column])])
        optional = [x for x in self.plan.sources_of(self.keys.encoder.input_columns) if x not in required]
        plan = Plan(self.plan.spark, job, None, recipe, optional, run=self.plan)
        if not recipe:
            plan.identity = plan.identity.changed(is_hashed_by_spark=self.plan.identity.is_hashed_by_spark)
        return plan

    def _encoded(self, date: str, plan: Plan) -> Partition:
        log.info("encode: reading %s", date or plan.job.input.origin)
        name = self._fingerprint(plan)
        return self._written(plan, self.shelf.folder(date, name), name)

    def _written(self, plan: Plan, folder: Location, name: str) -> Partition:
        with self.shelf.adding(folder) as draft:
            manifest = write_partition(plan, self.keys, draft, self.shelf.published(folder), name)
        return Partition(folder, manifest)

    def _fingerprint(self, plan: Plan) -> str:
        settings = effective(row_settings(plan.job))
        settings = {key: value for key, value in settings.items() if not key.startswith(_OF_THE_ENCODER)}
        sources = [version or uuid.uuid4().hex for version in plan.versions.values()]
        return fingerprint(settings, self.keys.columns, sources, plan.identity.is_hashed_by_spark)


def _of_labels(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in effective(settings).items() if key.startswith(_OF_LABELS)}


def _of_training_rows(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that shape a day's rows once all of them are learned, so that its split plays no part."""
    others, found = (*_OF_THE_ENCODER, *_OF_THE_SPLIT), effective(settings)
    return {key: value for key, value in found.items() if key == "split.column" or not key.startswith(others)}
