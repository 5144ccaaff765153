"""Describes the inputs that a client passes to an exported model, and makes up rows to check a client against."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from sparkwide.dataset.batch import Ragged
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.numeric import Dense
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.encodings.time import Time
from sparkwide.encodings.vocabulary import FIRST_KNOWN_ID, Vocabularies
from sparkwide.storage.manifests import Record
from sparkwide.values import lists, text
from sparkwide.values.column import Columns
from sparkwide.values.spelling import CSV_MISSING, Spelling

RULES = {
    "hash": "XXH64, with seed 0, of the UTF-8 of the value's canonical text, as a signed integer. Missing is 0.",
    "canonical text": "Plain text stays as it is. A number has no trailing zeros and no needless point: 3, 0.5. "
    "That goes for text that spells a number too, except that leading zeros stay, and with `keeps_zeros` those at "
    "the end of a fraction such as 2.10. With one of `number_formats`, first write a number in that format of "
    "printf's; with several, only the column's own text will do. "
    "With text_version 2, true and false are 1 and 0 in any letter case, and a time is as 2024-05-01 12:30:00, in UTC.",
    "missing": "A column's value is missing if it is one of these texts, or a number that one of them spells.",
    "compose": "Bring the column's text to Unicode's normal form NFC first.",
    "trim": "Take the spaces off both ends of the column's text first.",
    "cross": "The text of several columns is, for each in turn, its canonical text's length in code points, a colon "
    "and the text; or a minus sign where it is missing. A time feature's text is its id.",
    "normalize": "Before hashing: NFKC, runs of white space as one space, trimmed, and case folded.",
    "number": "The raw number, without any `symbols`. Missing is NaN, which the examples write as null.",
    "id": "The whole number itself, or that `part` of the time in `timezone`, with Monday as 0. Missing is -1.",
    "vector": "Its raw numbers. Missing is NaN in every place.",
    "weights": "A number for each item of the bag, and 0 beyond them.",
    "bag": "A shape with a named length takes a list. Keep its last `max_length` items, and fill up with missing "
    "values to one length of at least 1. An item that is `padding` is missing, and keeps its place.",
    "separator": "Split text into a list here, take the spaces off both ends of each item, and leave out the empty "
    "ones. If the separator is a comma or a space, text between [], {} or () is a list as JSON, Python, NumPy or "
    "PostgreSQL write it: the brackets and each item's quotes go, and an unquoted null, none or nan is missing. "
    "A vector that is text is split likewise, at commas if it has no separator.",
    "fixed": "Pass this value for the column, whatever the row holds.",
}
_TYPES = {"hash": "int64", "id": "int64", "number": "float64", "vector": "float64", "weights": "float64"}
_MISSING = {"hash": 0, "id": -1, "number": np.nan, "vector": np.nan, "weights": 0}
_CLIENTS_KEYS = {"normalize", "separator", "max_length", "padding", "symbols", "decimal", "part", "time_format", "unit"}


class Input(Record):
    name: str
    kind: str
    """The key of the rule in RULES that makes this input."""
    columns: tuple[str, ...]
    type: str
    shape: tuple[str | int, ...]
    keys: dict[str, Any]
    """The settings that the rules refer to. One that may differ among the columns of a cross is given by column."""
    features: tuple[str, ...] = ()

    def of(self, encoder: Encoder, columns: Columns) -> np.ndarray:
        """Returns this input's array for the given rows, as a client would make it."""
        feature = encoder.by_name[self.features[0]]
        tokens = encoder.tokens(columns)[feature.stored_values or "" if self.kind == "weights" else feature.stored]

        def filled(values: pa.Array) -> pa.Array:
            return (
                (text.hashes(values) if values.type == pa.string() else values)
                .cast(self.type)
                .fill_null(_MISSING[self.kind])
            )

        if len(self.shape) == 1:
            return np.asarray(filled(tokens))
        width = self.shape[1] if isinstance(self.shape[1], int) else lists.lengths_of(tokens).max(initial=1)
        return Ragged.of(lists.map_items(tokens, filled)).padded(range(len(tokens)), width, _MISSING[self.kind])  # type: ignore[arg-type]


def inputs_of(encoder: Encoder) -> list[Input]:
    """Returns the model's inputs. Features that read a column in the same way share one, named after the first."""
    found: dict[str, Input] = {}
    for feature in (feature for feature in encoder.features if not feature.of_item):
        for own in _inputs(encoder, feature):
            first = found.setdefault(key := own.model_dump_json(exclude={"name"}), own)
            found[key] = first.changed(features=(*first.features, feature.name))
    return [x.changed(name=f"{x.name}:column") if x.name in ("prediction", "logits") else x for x in found.values()]


def _inputs(encoder: Encoder, feature: FeatureSpec) -> Iterator[Input]:
    kind, keys = feature.TOKEN, feature.model_dump(mode="json", include=_CLIENTS_KEYS, exclude_defaults=True)
    keys |= {"timezone": feature.timezone} if isinstance(feature, Time) else {}
    if kind == "hash":
        keys["text_version"] = 1 if any(encoder.spelling_of(x).is_literal for x in feature.columns) else 2
    for column in feature.columns:
        for key, value in _spelling_keys(encoder.spelling_of(column), kind).items():
            keys.setdefault(key, {})[column] = value
    if fixed := {column: encoder.fixed[column] for column in feature.columns if column in encoder.fixed}:
        keys["fixed"] = fixed
    width = [f"length of {feature.columns[0]}"] if feature.is_bag else [feature.width] * (kind == "vector")
    yield Input(
        name=feature.name, kind=kind, columns=feature.columns, type=_TYPES[kind], shape=("rows", *width), keys=keys
    )
    if feature.values:
        name, columns = f"{feature.name}:weights", (feature.values,)
        yield Input(name=name, kind="weights", columns=columns, type="float64", shape=("rows", *width), keys=keys)


def _spelling_keys(spelling: Spelling, kind: str) -> dict[str, Any]:
    keys: dict[str, Any] = {"missing": [*spelling.missing, *CSV_MISSING * spelling.is_csv]}
    if kind == "hash":
        keys |= {"trim": spelling.is_trimmed, "keeps_zeros": spelling.kind == "text"}
        keys["compose"] = spelling.kind == "text"
        keys["number_formats"] = [f"%{x}" if x.endswith("f") else f"%{x}d" for x in spelling.formats]
    return {key: value for key, value in keys.items() if value}


def examples_for(encoder: Encoder, vocabularies: Vocabularies) -> Iterator[dict[str, Any]]:
    """Yields two rows of values that the model knows, if it keeps any, and a row with every optional value missing."""
    # A column with several encodings gets its value from the strictest one, which is sorted last.
    features = sorted(encoder.features, key=lambda f: (not f.is_cross, f.TOKEN != "hash", f.has_vocabulary))
    for number in range(2):
        row: dict[str, Any] = {}
        for feature in features:
            value = _example(feature, vocabularies, number)
            row |= dict.fromkeys(feature.columns, [value] if feature.is_bag else value)
            row |= {feature.values: [1.5]} if feature.values else {}
        yield {column: row[column] for column in encoder.scoring_columns}
    needed = {feature.columns[0] for feature in features if not feature.FEEDS_NETWORK}
    yield {column: 1 if column in needed else None for column in encoder.scoring_columns}


def _example(feature: FeatureSpec, vocabularies: Vocabularies, number: int) -> Any:
    if isinstance(feature, Time):
        moment = datetime(2024, 5, 1 + number, 12, 30, tzinfo=UTC)
        return 45_000 + number if feature.unit else moment.strftime(feature.time_format or "%Y-%m-%dT%H:%M:%SZ")
    if feature.TOKEN == "hash":
        known = feature.meanings([FIRST_KNOWN_ID + number], vocabularies)
        return next(iter(known.values()), ("example", "Grüße")[number])
    if isinstance(feature, Dense):
        values = [round(scaling.centre, 3) + number + (not feature.FEEDS_NETWORK) for scaling in feature.each_scaling]
        return values if feature.TOKEN == "vector" else values[0]
    return int(str(feature.meanings([0], vocabularies)[0])) if feature.TOKEN == "id" else number
