"""Defines the base classes of stored JSON records, and of manifests, which also carry their format's version."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from sparkwide.errors import DataError
from sparkwide.storage import ownership
from sparkwide.storage.location import Location


class Record(BaseModel):
    """An immutable value that is stored as JSON. Keys that a later release added to the same format are ignored."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())

    def changed(self, **fields: Any) -> Self:
        """Returns a copy with these fields changed. Unlike `model_copy`, it does not carry over cached properties."""
        return type(self)(**{key: getattr(self, key) for key in type(self).model_fields} | fields)


class Manifest(Record):
    """A record that is written last, so that its presence marks a folder as complete."""

    FILE: ClassVar[str] = ownership.MANIFEST
    MIGRATIONS: ClassVar[tuple[Callable[[dict[str, Any]], dict[str, Any]], ...]] = ()
    """The functions that migrate the JSON from version 1 to 2, from 2 to 3, and so on."""

    format_version: int = 1
    """The format version in which the folder was written, even after a migration."""

    @model_validator(mode="before")
    @classmethod
    def _newest_unless_stored(cls, fields: Any) -> Any:
        return {"format_version": len(cls.MIGRATIONS) + 1} | fields if isinstance(fields, dict) else fields

    @classmethod
    def find(cls, folder: Location) -> Self | None:
        file = folder / cls.FILE
        if not file.exists():
            return None
        document = file.read_json()
        version = document.get("format_version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > (newest := len(cls.MIGRATIONS) + 1):
            raise DataError(
                f"{file} has format version {version}, and this sparkwide reads up to {newest}. Upgrade sparkwide."
            )
        try:
            for migrate in cls.MIGRATIONS[version - 1 :] if isinstance(version, int) else ():
                document = migrate(document)
            return cls.model_validate(document)
        except (LookupError, TypeError) as error:
            raise DataError(f"{file} is damaged or of another kind ({error!r}).") from None
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise DataError(f"{file} is damaged or of another kind ({place}: {first['msg']}).") from None

    def write(self, folder: Location) -> None:
        ownership.record(folder / self.FILE)
        (folder / self.FILE).write_json(self.model_dump(mode="json"))
