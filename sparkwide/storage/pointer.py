"""Defines the live pointer, which is a folder of promoted bundles with one small file that says which is live."""

from datetime import datetime
from typing import Any, ClassVar

from sparkwide.storage import dates
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest, Record


class Promotion(Record):
    model_id: str
    as_of: str | None
    workdir: str
    mlflow: dict[str, Any] | None = None
    """The job's `[mlflow]` section, which a rollback needs in order to move the alias."""

    def is_before(self, as_of: str | None) -> bool:
        """Returns whether this model's date is before `as_of`. It is False if either date is missing."""
        return bool(self.as_of and as_of and dates.is_before(self.as_of, as_of))


class Pointer(Manifest):
    FILE: ClassVar[str] = "live.json"
    BUNDLES: ClassVar[str] = "bundles"
    REFUSED: ClassVar[str] = "refused"
    JOURNAL: ClassVar[str] = "journal"

    promotions: tuple[Promotion, ...]
    """The promotions, oldest first. The last is live, and the one before it is what a rollback returns to."""
    rolled_back: tuple[Promotion, ...] = ()
    alias_pending: bool = False
    """Whether the last rollback has yet to move MLflow's alias. The next one then finishes it, and goes no further."""
    moved_at: datetime | None = None
    """When the last promotion or rollback happened. Earlier releases did not record it."""
    pruned_since: str | None = None
    """The date of the earliest promoted model that `promote.keep` has removed."""

    @classmethod
    def refusal_file(cls, root: Location, model_id: str) -> Location:
        return root / cls.REFUSED / f"{model_id}.json"

    @classmethod
    def bundle_folder(cls, root: Location, model_id: str) -> Location:
        return root / cls.BUNDLES / model_id

    @classmethod
    def awaits_first_model(cls, root: Location) -> bool:
        """Returns whether runs have reported to this pointer, and none of their models has yet gone live."""
        is_known = any((root / name).exists() for name in (cls.REFUSED, cls.JOURNAL))
        return is_known and not any((root / name).exists() for name in (cls.FILE, cls.BUNDLES))

    @classmethod
    def follow(cls, root: Location, before: str | None = None) -> Location | None:
        """Returns the folder of the live bundle or, with `before`, of the last one promoted that is dated before then.

        The result is None if there is no such bundle, and `root` itself if that is not a live pointer.
        """
        if (pointer := cls.find(root)) is None:
            return root
        entry = pointer.newest(before)
        return cls.bundle_folder(root, entry.model_id) if entry else None

    @property
    def live(self) -> Promotion:
        return self.promotions[-1]

    def live_on(self, as_of: str | None) -> Promotion | None:
        """Returns the last promotion that is not dated after `as_of`, or None if there is none."""
        known = [x for x in self.promotions if not (as_of and x.as_of and dates.is_before(as_of, x.as_of))]
        return known[-1] if known else None

    def was_rolled_back(self, model_id: str) -> bool:
        return any(entry.model_id == model_id for entry in self.rolled_back)

    def newest(self, before: str | None) -> Promotion | None:
        earlier = [entry for entry in self.promotions if not (before and entry.as_of) or entry.is_before(before)]
        return earlier[-1] if earlier else None
