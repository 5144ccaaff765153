"""Writes a proposal as a job file. Names and values come from the data, so all of them are escaped."""

from collections.abc import Iterator, Mapping
from typing import Any

import tomlkit

from sparkwide.advice.proposal import Proposal
from sparkwide.advice.recipe import Block
from sparkwide.advice.sample import shown
from sparkwide.config.variables import literal

_WIDTH = 110
_SPLITS = {
    "time": "The newest rows are held out, since the model will be used on later ones.",
    "hash": 'Rows are held out at random. To keep each user in one split, add key = ["user"].',
    "key": "Whole groups are held out at random.",
}
_SCORE = 'Scores the test split into WORKDIR/predictions. For other rows, add input = { path = "..." }.'


def job_text(proposal: Proposal, workdir: str) -> str:
    origin = f"Written by `sparkwide init` from {proposal.sampled:,} of {proposal.rows:,} rows. Edit it freely."
    split = {key: value for key, value in proposal.split.items() if key not in ("valid", "test")}
    sections = [
        [
            comment(origin),
            *(comment(f"Warning: {line}.") for line in proposal.warnings),
            *(comment(f"Left out: {shown(name)}, {reason}.") for name, reason in proposal.left_out.items()),
            *keys_as_lines(workdir=workdir),
        ],
        _section("[input]", proposal.keys_note and f"{proposal.keys_note}.", origin_first(proposal.input)),
        _section("[label]", proposal.label.reason, proposal.label.settings),
        _section("[split]", _SPLITS["key" if "key" in split else split["by"]], split),
        *_log_sections(proposal),
        *(_section("[[features]]", _purpose(block), block) for block in proposal.features),
        _section("[score]", _SCORE, {}),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _section(heading: str, note: str | None, settings: Mapping[str, Any]) -> list[str]:
    return [f"{heading}  {comment(note)}" if note else heading, *keys_as_lines(**settings)]


def _purpose(block: Block) -> str | None:
    """Returns a note on a block whose keys do not speak for themselves."""
    if "cross" in block:
        return "These columns say more together than they do apart."
    if block["encoding"] == "target":
        return "Each value becomes its mean label and its count, taken from other rows."
    if "optimizer" in block:
        return "These also have target statistics, so their embeddings learn slowly."
    return None


def origin_first(settings: Mapping[str, Any]) -> dict[str, Any]:
    origin = {"path": settings["path"][0]} if "path" in settings else {"table": settings["table"]}
    return origin | {key: value for key, value in settings.items() if key not in origin}


def _log_sections(proposal: Proposal) -> Iterator[list[str]]:
    for place, (keys, gain) in enumerate(proposal.log.aggregates):
        advice = " If a label comes later than its row, set label.time." * (not place)
        yield _section("[[aggregate]]", f"This lowered a trial's validation error by {gain:.1%}.{advice}", keys)
    if proposal.log.history:
        keys, gain = proposal.log.history
        yield _section("[history]", f"This lowered a trial's validation error by {gain:.1%}.", keys)


def keys_as_lines(**settings: Any) -> list[str]:
    return [f"{key} = {_value(value)}" for key, value in settings.items()]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(key).as_string()} = {_value(item)}" for key, item in value.items())
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list):
        return _array([_value(item) for item in value])
    return tomlkit.item(literal(value)).as_string()


def _array(items: list[str]) -> str:
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < _WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return "[" + ",\n  ".join(lines) + "]"


def comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)
