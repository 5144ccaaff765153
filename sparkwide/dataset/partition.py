"""Defines a partition, which holds the rows of one input as keys, with all that is needed to merge it with others.

partition.json         the totals of each split, and how the rows were read
train/ valid/ test/    the shuffled rows
deferred/              the held-out rows again, as training rows for a later run
unsampled/             the hashes of the rows that `[sample]` left out, so that they too can be recognized
counts/                how often each key occurs in each file of training rows, with its value
sample.parquet         a sample of the rows' hashes
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import pyarrow.parquet as pq

from sparkwide.dataset.days.record import Stored
from sparkwide.dataset.days.vitals import Vitals
from sparkwide.dataset.encoded import DEFERRED, Recipe, RowCounts, StoredFile
from sparkwide.dataset.recognition import HashSample
from sparkwide.dataset.survey import Survey
from sparkwide.dataset.totals import Totals
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest

UNSAMPLED, COUNTS, SAMPLE = "unsampled", "counts", "sample.parquet"
FOR_TRAINING = ("train", DEFERRED)


class PartitionManifest(Manifest):
    FILE: ClassVar[str] = "partition.json"

    fingerprint: str
    sources: dict[str, Any]
    """The version of each source that was read."""
    recipe: Recipe
    columns: dict[str, str]
    """The `KeyFormat.columns` of the files."""
    rows: RowCounts
    totals: dict[str, Totals]
    """The totals of each split."""
    survey: Survey
    vitals: Vitals
    sampled_share: float
    """The share of the rows whose hashes are in the sample."""
    labels_until: float | None
    """The time of the newest row or label."""
    written_at: float
    is_whole: bool = True
    """Whether it holds all of its input's rows, and not a selection of them."""


@dataclass(frozen=True)
class Partition:
    root: Location
    manifest: PartitionManifest

    @classmethod
    def find(cls, root: Location) -> "Partition | None":
        """Returns the partition in this folder, or None if there is none or one of its files is gone or cut short."""
        if (manifest := PartitionManifest.find(root)) is None:
            return None
        sizes = {file.location: file.size for file in root.files()}
        files = ((root / split / file.name, file.size) for split, x in manifest.totals.items() for file in x.files)
        return cls(root, manifest) if all(sizes.get(file) == size for file, size in files) else None

    @classmethod
    def named_by(cls, stored: Stored | None) -> "Partition | None":
        found = cls.find(Location(stored.folder)) if stored else None
        return found if found and stored and found.manifest.fingerprint == stored.fingerprint else None

    def totals(self, split: str) -> Totals:
        return self.manifest.totals.get(split) or Totals()

    def files(self, split: str) -> list[StoredFile]:
        return [StoredFile(self.root / split / x.name, sum(x.row_groups)) for x in self.totals(split).files]

    def rows(self, *splits: str) -> int:
        return sum(self.totals(split).rows for split in splits)

    @cached_property
    def samples(self) -> list[HashSample]:
        """The sample of each of `ROW_HASHES`."""
        with (self.root / SAMPLE).open() as file:
            return HashSample.each(pq.read_table(file), self.manifest.sampled_share)
