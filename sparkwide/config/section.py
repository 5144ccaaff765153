"""What all sections of a job file have in common."""

from dataclasses import fields
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sparkwide.errors import suggestion

T = TypeVar("T")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_text(value: Any) -> Any:
    """TOML reads 1, true and 2024-05-01 as values of their own; where text is meant, they are text."""
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, list | dict | None) else str(value)


Many = Annotated[tuple[T, ...], BeforeValidator(_listed)]
Text = Annotated[str, BeforeValidator(_as_text)]
Count = Annotated[int, Field(gt=0)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """Frozen and validated. The docstrings of fields become the JSON Schema and the reference page."""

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
        """Makes a dataclass from those keys that it has fields for, so that it sees no others."""
        return part(**{field.name: getattr(self, field.name) for field in fields(part) if field.init})  # type: ignore[arg-type]

    def differing(self, *keys: str) -> list[str]:
        """Those of `keys` that differ from their defaults."""
        return [key for key in keys if getattr(self, key) != type(self).model_fields[key].default]
