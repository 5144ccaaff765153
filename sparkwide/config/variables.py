"""Fills `${name}` in a job's values. This happens after parsing, so a variable is never read as TOML or SQL code."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sparkwide.errors import JobError

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)\}")
_SQL_QUOTED = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`)""", re.DOTALL)
_DAY = re.compile(r"(19|20)\d\d\W?\d\d?\W?\d\d?(?!\d)")
_SQL_WORD = re.compile(r"-?[\w.]+")


def fill(value: Any, variables: Mapping[str, str], path: tuple[str, ...] = ()) -> Any:
    """Returns `value` with the variables filled into all its texts. `path` holds the keys that lead to it."""
    if isinstance(value, dict):
        return {key: fill(item, variables, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, variables, path) for item in value]
    if not isinstance(value, str):
        return value
    if path[0] != "derive" and path[-1] not in ("where", "sql"):
        return _substitute(value, variables, path, quote=None)
    parts = _SQL_QUOTED.split(value)  # The parts at odd indices are the quoted ones.
    return "".join(
        _substitute(part, variables, path, quote=part[0] if index % 2 else "") for index, part in enumerate(parts)
    )


@dataclass(frozen=True)
class DatedRows:
    """The sections of a job file that choose a day's rows, before their variables are filled.

    They play no part in comparing jobs, which are equal if their settings are.
    """

    sections: dict[str, Any] = field(default_factory=dict, compare=False)
    variables: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, document: Mapping[str, Any], variables: Mapping[str, str]) -> "DatedRows":
        """Keeps nothing unless the input uses `${date}` and no other date, whose value on another day is unknown."""
        used = {name: variables.get(name, "") for name in _VARIABLE.findall(str(document.get("input"))) if name}
        if used.pop("date", None) is None or any(map(_DAY.match, used.values())):
            return cls()
        return cls({key: document[key] for key in ("input", "derive", "join") if key in document}, variables)

    def on(self, date: str) -> dict[str, Any]:
        return dict(fill(self.sections, {**self.variables, "date": date}))


def literal(value: Any) -> Any:
    """Returns `value` with its texts escaped, so that `fill` gives them back as they are."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(literal, value))
    return value.replace("${", "$${") if isinstance(value, str) else value


def escape_sql(text: str) -> str:
    """Makes `text` safe between SQL quotes. `$` is included because Spark has `${}` variables of its own."""
    return re.sub(r"""[\\'"$\x00-\x1f]""", lambda match: f"\\u{ord(match[0]):04x}", text)


def _substitute(text: str, variables: Mapping[str, str], path: tuple[str, ...], quote: str | None) -> str:
    def value_of(match: re.Match[str]) -> str:
        name, key = match[1], ".".join(path)
        if name is None:
            return "${"
        if name not in variables:
            raise JobError(f"{key} uses ${{{name}}}, which has no value. Pass --var {name}=... or add it to [vars].")
        value = variables[name]
        if quote in ("'", '"'):
            return escape_sql(value)
        if quote == "`":
            return value.replace("`", "``")
        if quote == "" and not _SQL_WORD.fullmatch(value):
            raise JobError(f"{key}: ${{{name}}} is {value!r}, which is not one name or number. Write '${{{name}}}'.")
        return value

    return _VARIABLE.sub(value_of, text)
