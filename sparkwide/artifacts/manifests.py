"""Versioned JSON records, and fingerprints of what they were made from."""

import hashlib
import json
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from sparkwide.artifacts.location import Location
from sparkwide.errors import DataError


def fingerprint(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=lambda part: part.model_dump(mode="json", exclude_defaults=True))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Record(BaseModel):
    """A stored value. Keys that a later release added within the same format version are passed over."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())


class Manifest(Record):
    """The record whose presence makes a folder count as whole."""

    FILE: ClassVar[str] = "manifest.json"
    NEWEST_VERSION: ClassVar[int] = 1

    format_version: int = 1

    @classmethod
    def find(cls, folder: Location) -> Self | None:
        file = folder / cls.FILE
        if not file.exists():
            return None
        document = file.read_json()
        version = document.get("format_version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > cls.NEWEST_VERSION:
            raise DataError(
                f"{file} has format version {version}, and this sparkwide reads up to "
                f"{cls.NEWEST_VERSION}. Upgrade sparkwide."
            )
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise DataError(f"{file} is damaged or of another kind ({place}: {first['msg']}).") from None

    def write(self, folder: Location) -> None:
        (folder / self.FILE).write_json(self.model_dump(mode="json"))
