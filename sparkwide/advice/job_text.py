"""Writes a proposal as a job file. Names and values come from the data, so none is trusted to be plain text."""

from collections.abc import Iterator, Mapping
from typing import Any

import tomlkit

from sparkwide.advice.proposal import Proposal
from sparkwide.advice.sample import shown
from sparkwide.advice.uses import Encoding

_WIDTH = 110
_MOST_DESCRIBED = 40
_PURPOSES = {
    "numeric": "Numbers, standardized.",
    "bucketize": "The same numbers in ranges, so that their effect may take any shape.",
    "onehot": "Categories: an id for each value that training sees.",
    "hash": "Very many values, hashed. Without `buckets`, the table is sized from the data.",
    "time": "Times: each part is a category.",
    "vector": "Vectors: each place is a number.",
    "ids": "Ids as they stand. Set `buckets` if later files may hold larger ones.",
}
_SPLITS = {
    "time": "The newest rows are held out, as the future will be.",
    "hash": 'Rows are held out at random. To keep each user in one split, add key = ["user"].',
    "key": "Whole queries are held out at random.",
}


def job_text(proposal: Proposal, workdir: str) -> str:
    origin = f"Written by `sparkwide init` from {proposal.sampled:,} of {proposal.rows:,} rows. Edit it freely."
    left_out = [_comment(f"  {shown(name)}, {reason}") for name, reason in proposal.left_out.items()]
    sections = [
        [_comment(origin), *(_comment(f"Warning: {line}.") for line in proposal.warnings), *_keys(workdir=workdir)],
        [
            "[input]",
            *_keys(**_origin_first(proposal.input)),
            *([_comment(f"{proposal.keys_note}.")] if proposal.keys_note else []),
        ],
        ["[label]", _comment(proposal.label.reason), *_keys(**proposal.label.settings)],
        [
            "[split]",
            _comment(_SPLITS["key" if "key" in proposal.split else proposal.split["by"]]),
            *_keys(**proposal.split),
        ],
        *_feature_blocks(proposal),
        *(["[[features]]", _comment(comment), *_keys(**keys)] for comment, keys in proposal.recipe.blocks),
        [_comment("Left out:"), *left_out] if left_out else [],
        *(
            [f"[{section}]", *(f"{key} = {_value(value)}  {_comment(why)}" for key, (value, why) in keys.items())]
            for section, keys in proposal.recipe.sections.items()
            if keys
        ),
        [
            "[score]",
            _comment('Scores the test split into WORKDIR/predictions. For other rows, add input = { path = "..." }.'),
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _origin_first(settings: Mapping[str, Any]) -> dict[str, Any]:
    origin = {"path": settings["path"][0]} if "path" in settings else {"table": settings["table"]}
    return origin | {key: value for key, value in settings.items() if key not in origin}


def _feature_blocks(proposal: Proposal) -> Iterator[list[str]]:
    """Columns that are encoded alike share a block."""
    blocks: dict[str, tuple[Encoding, list[str]]] = {}
    for name, encodings in proposal.recipe.encodings.items():
        for encoding in encodings:
            blocks.setdefault(repr(encoding), (encoding, []))[1].append(name)
    for encoding, names in blocks.values():
        if encoding["encoding"] == "bucketize" or len(names) > _MOST_DESCRIBED:
            columns = _keys(columns=names)
        else:
            described = (f"  {_value(name)},  {_comment(proposal.uses[name].reason)}" for name in names)
            columns = ["columns = [", *described, "]"]
        held_back = " They have statistics too, so they learn slowly." if "optimizer" in encoding else ""
        yield ["[[features]]", _comment(_PURPOSES[encoding["encoding"]] + held_back), *columns, *_keys(**encoding)]


def _keys(**settings: Any) -> list[str]:
    return [f"{key} = {_value(value)}" for key, value in settings.items()]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_value(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return _array([_value(item) for item in value])
    literal = value.replace("${", "$${") if isinstance(value, str) else value
    return tomlkit.item(literal).as_string()


def _array(items: list[str]) -> str:
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < _WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return f"[{''.join(lines)}]" if len(lines) <= 1 else "[\n" + "".join(f"  {line},\n" for line in lines) + "]"


def _comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)
