"""Holds the base class and the field types that all sections of a job file share."""

from dataclasses import fields
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sparkwide.errors import suggestion

T = TypeVar("T")


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_text(value: Any) -> Any:
    """Turns a value that TOML read as a number, boolean or date into text, for keys that expect text."""
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, list | dict | None) else str(value)


Many = Annotated[tuple[T, ...], BeforeValidator(listed)]
Text = Annotated[str, BeforeValidator(_as_text)]
Count = Annotated[int, Field(gt=0)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """A frozen, validated section of the job file.

    The docstrings of its fields become the descriptions in the JSON Schema and on the reference page.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggestion(key, cls.model_fields)}")
        return given

    def build(self, part: type[T]) -> T:
        """Builds the dataclass `part` from the keys that it has fields for, so that it sees no other keys."""
        return part(**{field.name: getattr(self, field.name) for field in fields(part) if field.init})  # type: ignore[arg-type]

    def differing(self, *keys: str) -> list[str]:
        """Returns those of `keys` whose values differ from their defaults."""
        return [key for key in keys if getattr(self, key) != type(self).model_fields[key].default]


def keys_of(section: Any) -> dict[str, Any] | None:
    """Returns the keys that a section was given, or None if it is not a section."""
    if isinstance(section, Section):
        return section.model_dump(exclude_unset=True)
    return section if isinstance(section, dict) else None
