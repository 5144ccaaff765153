"""Writes a proposal as a job file. Names and values come from the data, so all of them are escaped."""

from collections.abc import Iterator, Mapping
from typing import Any

import tomlkit

from sparkwide.advice.proposal import Proposal
from sparkwide.advice.sample import shown
from sparkwide.advice.uses import Encoding

_WIDTH = 110
_MOST_DESCRIBED = 40
_PURPOSES = {
    "numeric": "These numbers are standardized.",
    "bucketize": "These numbers are also cut into ranges, so that their effect on the label may take any shape.",
    "onehot": "These are categories. Their ids come from the values in the training split.",
    "hash": "These have very many values, which are hashed. Without `buckets`, the number of ids is set from the data.",
    "time": "These are times. Each of their `parts` becomes a category.",
    "vector": "These are vectors. Each element becomes a numeric input.",
    "ids": "These ids are used as they are. Set `buckets` if later files may hold larger ids.",
}
_SPLITS = {
    "time": "The newest rows are held out, since the model will be used on rows that come after its training data.",
    "hash": 'Rows are held out at random. To keep each user in one split, add key = ["user"].',
    "key": "Whole queries are held out at random.",
}


def job_text(proposal: Proposal, workdir: str) -> str:
    origin = f"Written by `sparkwide init` from {proposal.sampled:,} of {proposal.rows:,} rows. Edit it freely."
    left_out = [comment(f"  {shown(name)}, {reason}") for name, reason in proposal.left_out.items()]
    sections = [
        [
            comment(origin),
            *(comment(f"Warning: {line}.") for line in proposal.warnings),
            *keys_as_lines(workdir=workdir),
        ],
        [
            "[input]",
            *keys_as_lines(**origin_first(proposal.input)),
            *([comment(f"{proposal.keys_note}.")] if proposal.keys_note else []),
        ],
        ["[label]", comment(proposal.label.reason), *keys_as_lines(**proposal.label.settings)],
        [
            "[split]",
            comment(_SPLITS["key" if "key" in proposal.split else proposal.split["by"]]),
            *keys_as_lines(**proposal.split),
        ],
        *_feature_blocks(proposal),
        *_log_blocks(proposal),
        *(["[[features]]", comment(why), *keys_as_lines(**keys)] for why, keys in proposal.recipe.blocks),
        [comment("These columns are not used as features:"), *left_out] if left_out else [],
        *(
            [f"[{section}]", *(f"{key} = {_value(value)}  {comment(why)}" for key, (value, why) in keys.items())]
            for section, keys in proposal.recipe.sections.items()
            if keys
        ),
        [
            "[score]",
            comment('Scores the test split into WORKDIR/predictions. For other rows, add input = { path = "..." }.'),
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def origin_first(settings: Mapping[str, Any]) -> dict[str, Any]:
    origin = {"path": settings["path"][0]} if "path" in settings else {"table": settings["table"]}
    return origin | {key: value for key, value in settings.items() if key not in origin}


def _feature_blocks(proposal: Proposal) -> Iterator[list[str]]:
    """Yields the lines of each `[[features]]` block. Columns that are encoded alike share a block."""
    blocks: dict[str, tuple[Encoding, list[str]]] = {}
    for name, encodings in proposal.recipe.encodings.items():
        for encoding in encodings:
            blocks.setdefault(repr(encoding), (encoding, []))[1].append(name)
    for encoding, names in blocks.values():
        if encoding["encoding"] == "bucketize" or len(names) > _MOST_DESCRIBED:
            columns = keys_as_lines(columns=names)
        else:
            described = (f"  {_value(name)},  {comment(proposal.uses[name].reason)}" for name in names)
            columns = ["columns = [", *described, "]"]
        held_back = (
            " They also have target statistics, so their embeddings are set to learn slowly."
            if "optimizer" in encoding
            else ""
        )
        yield [
            "[[features]]",
            comment(_PURPOSES[encoding["encoding"]] + held_back),
            *columns,
            *keys_as_lines(**encoding),
        ]


def _log_blocks(proposal: Proposal) -> Iterator[list[str]]:
    for place, (keys, gain) in enumerate(proposal.log.aggregates):
        lines = [comment(f"Counts and sums over earlier rows. They lowered a trial's validation error by {gain:.1%}.")]
        lines += [comment("The sums take a label as known at once. If it comes later, set label.time.")] * (not place)
        yield ["[[aggregate]]", *lines, *keys_as_lines(**keys)]
    if proposal.log.history:
        keys, gain = proposal.log.history
        yield [
            "[history]",
            comment(f"Each user's earlier items. They lowered that error by {gain:.1%}."),
            *keys_as_lines(**keys),
        ]
        item, encodings = keys["item"], proposal.recipe.encodings[keys["item"]]
        own = {key: encodings[-1][key] for key in ("encoding", "normalize") if key in encodings[-1]}
        owner = item if len(encodings) == 1 else f"{item}:{own['encoding']}"
        yield ["[[features]]", *keys_as_lines(columns=[f"{item}_history"], **own, share=owner, pooling="mean")]


def keys_as_lines(**settings: Any) -> list[str]:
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


def comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)
