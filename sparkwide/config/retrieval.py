"""Gives a retrieval job its own defaults, and refuses the settings that cannot apply to it."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from sparkwide.config.features import Feature
from sparkwide.config.lookups import History
from sparkwide.config.rows import Split
from sparkwide.config.section import keys_of, listed

_DEFAULTS: dict[str, dict[str, Any]] = {
    "history": {"max_length": 20},
    "split": {"valid": 0.05, "test": 0.05},
    "model": {"type": "two_tower", "embedding_dim": 128, "dropout": 0.2, "init_scale": 0.02},
    "optimizer": {"layers": {"learning_rate": 0.004}},
    "train": {"average": 1.0, "patience": 1, "min_delta": 0.0005, "refit": True},
    "score": {"top": 10},
}


def with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Returns a retrieval job's sections with the keys that they leave out. The item and its history are features."""
    history = keys_of(given.get("history"))
    if not (history and isinstance(item := history.get("item"), str)):
        raise ValueError('task = "retrieval" needs [history], with the columns of the user, the item and the time')
    filled = dict(given)
    for name, defaults in _DEFAULTS.items():
        if (own := keys_of(given.get(name, None if name == "score" else {}))) is not None:
            filled[name] = defaults | own
    blocks = list(listed(given.get("features", [])))
    readers = {x: keys for keys in filter(None, map(keys_of, blocks)) for x in listed(keys.get("columns", ()))}
    if item not in readers:
        blocks.append(own := {"columns": [item], "encoding": "onehot"})
        readers[item] = own
    if f"{item}_history" not in readers and readers[item].get("encoding") != "target":
        alike = {key: readers[item][key] for key in ("encoding", "normalize") if key in readers[item]}
        blocks.append({"columns": [f"{item}_history"], "share": readers[item].get("name", item), **alike})
    return filled | {"features": blocks}


def check(job: BaseModel, history: History, split: Split, features: Sequence[Feature]) -> None:
    if (split.by, split.column) != ("time", history.time) or split.key:
        raise ValueError("retrieval is judged on later events, so it is split by history.time. Remove the other split")
    for section, keys in {
        "history": ("negatives",),
        "label": ("group", "weight"),
        "evaluate": ("group",),
        "model": ("towers", "number_dim"),
        "score": ("per", "reasons"),
    }.items():
        if (own := getattr(job, section)) and (found := own.differing(*keys)):
            raise ValueError(f"{section}.{found[0]} does not apply to retrieval")
    for block in features:
        if block.encoding == "target" or block.use == "wide":
            key = 'use = "wide"' if block.use == "wide" else 'encoding = "target"'
            raise ValueError(f"{key} does not apply to retrieval")
