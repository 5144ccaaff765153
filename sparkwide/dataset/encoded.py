"""Describes and opens a run's encoded data.

That is a list of shuffled Parquet files for each split, and the encoder and vocabularies that turn their keys into
ids. The files may lie in several partitions, which other runs share.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from sparkwide.config import Job
from sparkwide.config.defaults import Defaults
from sparkwide.config.job import stored_job
from sparkwide.dataset.copies import Identity
from sparkwide.dataset.days.record import Day
from sparkwide.dataset.id_map import IdMap
from sparkwide.dataset.profile import Profile
from sparkwide.dataset.recipe import changed_keys
from sparkwide.encodings import vocabulary
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import DataError, EmptyDay, JobError
from sparkwide.online import timeline
from sparkwide.storage.checksums import damage
from sparkwide.storage.claims import encoded_of
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest, Record
from sparkwide.storage.migrations.data import data_from_1, data_from_2
from sparkwide.tasks import Target

SPLITS = ("train", "valid", "test")
HELD_OUT = ("valid", "test")
DROPPED, REJECTED, DEFERRED, MISTIMED = "dropped", "rejected", "deferred", "mistimed"
DESTINATIONS = (*SPLITS, DROPPED, REJECTED, DEFERRED, MISTIMED)
"""Where a row can go once it is read. A held-out row is also deferred: stored as a training row for a later run."""
SAMPLE_ROWS = 100_000
FOR_THE_BUNDLE = (vocabulary.FOLDER, timeline.FOLDER)
"""The folders of encoded data that a bundle takes over as they are."""
HASHES, EMPTY_DAY = "_hashes", "empty.json"


class RowCounts(Record):
    read: int
    train: int
    valid: int
    test: int
    dropped: int
    rejected: int


class ParquetFile(Record):
    name: str
    size: int
    row_groups: tuple[int, ...]
    packed: tuple[int, ...] = ()
    """For ranking, the number of rows in each row group once it is packed into padded lists."""
    folder: str = ""
    """The file's folder, as an absolute path or relative to the encoded data. The default is the split's name."""


class StoredFile(NamedTuple):
    location: Location
    rows: int


class Recipe(Record):
    """Records what is needed to read the same raw rows again and split them in the same way."""

    settings: dict[str, Any]
    """The job's sections that concern rows, with absolute paths."""
    starts: dict[str, float]
    """The times at which the valid and test splits began, if the split is by time."""
    identity: Identity = Identity()
    plausible: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """For each column of times, the range outside which rows were set aside."""
    counts_seconds: bool = True
    """Whether `split.column` holds times, which are counted in seconds, and not plain numbers."""
    selected: str | None = None
    """The folder of the rows that were left, if some were left out because they had been learned before."""
    chosen: dict[str, Any] = Field(default_factory=dict)
    """The sections that were chosen from the data, if the job listed no features."""
    defaults: Defaults = Field(default_factory=dict)
    """The training settings that were chosen from the data, for a job that leaves them out."""

    @property
    def job(self) -> Job:
        return stored_job(self.settings)


class LabelSummary(Record):
    """Describes one label over the training rows that have it."""

    mean: float | None
    """The weighted mean, corrected for sampling. It is None for a multiclass label."""
    weight_mean: float


class Summary(Record):
    """What a bundle remembers of its data."""

    rows: RowCounts
    carried_over: int = 0
    """How many of the rows read came from earlier days."""
    labels: dict[str, LabelSummary]
    """Each label's figures, by `Target.stored`."""
    negatives_kept: float
    profile: Profile
    unmatched: dict[str, float] = Field(default_factory=dict)
    """By join, the share of the run's own rows for which it found no match."""
    recipe: Recipe
    days: tuple[Day, ...] = ()
    """The days up to the run's own, in order, including those of the model's ancestors."""

    def label_mean_of(self, target: Target) -> float | None:
        return self.labels[target.stored].mean

    def weight_mean_of(self, target: Target) -> float:
        return self.labels[target.stored].weight_mean


class EncodedManifest(Manifest, Summary):
    MIGRATIONS = (data_from_1, data_from_2)

    fingerprint: str
    sources: dict[str, Any]
    """The version of each source that was read."""
    parent: str | None
    """The id of the model whose encoder this one continues."""
    encoder: Encoder
    parts: dict[str, tuple[ParquetFile, ...]]
    keyed: tuple[str, ...] = ()
    """The columns that the files hold as keys."""
    unfitted: Encoder | None = None
    """The encoder as the job describes it, if `train.refit` will need it to go on to the held-out rows."""
    cut_bags: dict[str, int]
    """By feature, the number of rows whose bag was longer than `max_length`."""
    unknown_rates: dict[str, float]
    """By onehot feature, the share of held-out values that its vocabulary lacks."""
    checksums: dict[str, str] = Field(default_factory=dict)
    """The checksums of the files for the bundle. The splits rely on Parquet's page checksums."""
    test_digest: str | None = None


@dataclass(frozen=True)
class Encoded:
    """A folder of encoded data, together with its manifest."""

    root: Location
    manifest: EncodedManifest

    @staticmethod
    def folder(job: Job) -> Location:
        return encoded_of(job)

    @classmethod
    def of(cls, job: Job, parent: str | None) -> "Encoded":
        """Opens the job's encoded data, and refuses it if it was made with other settings.

        `parent` is the id of the model that the job continues.
        """
        encoded = cls.open(cls.folder(job))
        if changed := encoded.changes(job, parent):
            raise JobError(f"{encoded.root} is stale: {', '.join(changed)} changed since. Run `sparkwide encode`.")
        return encoded

    @classmethod
    def open(cls, root: Location) -> "Encoded":
        if (manifest := EncodedManifest.find(root)) is None:
            if (root / EMPTY_DAY).exists():
                raise EmptyDay((root / EMPTY_DAY).read_json()["message"])
            raise JobError(f"There is no encoded data in {root}. Run `sparkwide encode` first.")
        return cls(root, manifest)

    @property
    def encoder(self) -> Encoder:
        return self.manifest.encoder

    @cached_property
    def id_map(self) -> IdMap:
        return IdMap(self.encoder, self.root, self.manifest.keyed)

    @property
    def vocabularies(self) -> Vocabularies:
        return self.id_map.vocabularies

    def changes(self, job: Job, parent: str | None) -> list[str]:
        """Returns the job's keys that have changed since this data was encoded."""
        other_parent = self.manifest.parent != parent
        return changed_keys(job, self.manifest.recipe.settings) + ["the model of train.init_from"] * other_parent

    def rows(self, split: str) -> int:
        return int(getattr(self.manifest.rows, split))

    def places(self, split: str) -> list[int]:
        """Returns how many batch positions each row group fills, which includes the padding of ranking lists."""
        return [count for part in self.manifest.parts[split] for count in part.packed or part.row_groups]

    def files(self, split: str) -> list[Location]:
        return [_folder(self.root, part.folder or split) / part.name for part in self.manifest.parts[split]]

    def sample(self, split: str, limit: int) -> pa.RecordBatch:
        """Returns a uniform sample of a split's rows, with their features as ids."""
        columns, parts = [*self.encoder.stored_columns, *self.encoder.outcome_columns], self.manifest.parts[split]
        files = [StoredFile(file, sum(part.row_groups)) for file, part in zip(self.files(split), parts, strict=True)]
        return self.id_map(sample_of(files, columns, limit))

    def verify(self, *splits: str) -> None:
        """Raises `DataError` if a split's file is missing or has another size, or if a vocabulary is damaged.

        Page checksums find any other damage when a file is read.
        """
        for split in splits:
            files = self.files(split)
            sizes = {x.location: x.size for folder in {file.parent for file in files} for x in folder.files()}
            for file, part in zip(files, self.manifest.parts[split], strict=True):
                if sizes.get(file) != part.size:
                    raise damaged(file, "has changed" if file in sizes else "is missing")
        if fault := damage(self.root, self.manifest.checksums):
            raise DataError(f"The encoded file {fault}. Run `sparkwide encode --force`.")


def damaged(file: Location, how: str) -> DataError:
    return DataError(f"The encoded file {file} {how}. Run `sparkwide encode --force`.")


def _folder(root: Location, path: str) -> Location:
    return Location(path) if path.startswith("/") or "://" in path else root / path


def sample_of(files: Sequence[StoredFile], columns: list[str] | None, limit: int) -> pa.RecordBatch:
    """Returns a uniform sample of at most `limit` rows. Each folder is shuffled, so it gives its first rows."""
    total, batches = sum(file.rows for file in files), list[pa.RecordBatch]()
    for _, together in groupby(files, lambda file: file.location.parent):
        locations, sizes = zip(*together, strict=True)
        batches += _first_rows(locations, columns, -(-limit * sum(sizes) // total))
    return pa.concat_batches(batches)[:limit]


def _first_rows(files: Iterable[Location], columns: list[str] | None, wanted: int) -> Iterator[pa.RecordBatch]:
    for file in files:
        with file.open() as source:
            for batch in pq.ParquetFile(source).iter_batches(wanted, columns=columns):
                yield batch[:wanted]
                if (wanted := wanted - len(batch)) <= 0:
                    return
