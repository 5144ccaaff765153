"""Names ids and values in the data's words, such as `carrier=EV × origin=EWR` or `distance in [500, 750)`."""

import math
from collections.abc import Collection

from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.evaluation.metrics import MISSING_VALUE
from sparkwide.models.bundle import Bundle
from sparkwide.values.text import cross_members

_LONGEST_VALUE = 80


def shown(value: str | None) -> str:
    """Returns a value as the page shows it. An empty or space-padded value is quoted, and a long one is cut."""
    if value is None:
        return MISSING_VALUE
    value = value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}…"
    return value if value and value == value.strip() else f'"{value}"'


def subject(feature: FeatureSpec) -> str:
    """Returns the feature's name without the suffix that tells it from other encodings of the same column."""
    return feature.name.removesuffix(f":{feature.encoding}")


def value_name(encoder: Encoder, feature: FeatureSpec, text: str | None) -> str:
    """Returns a name such as `carrier=EV` for a value. `text` is its canonical text, or None if it is missing."""

    def equation(name: str, value: str | None) -> str:
        member = encoder.member(name)
        return f"{name}={shown(member.spelled(value) if member and value else value)}"

    if feature.is_cross and text is not None:
        return " × ".join(map(equation, feature.columns, cross_members(text)))
    return f"{subject(feature)} has {shown(text)}" if feature.is_bag else equation(subject(feature), text)


def bucket_name(feature: FeatureSpec, ids: Collection[int]) -> str:
    """Returns the name of a hash bucket. A hashed value is private, so the report names only its bucket."""
    name = " × ".join(feature.columns) if feature.is_cross else subject(feature)
    return f"{name} in bucket {'-'.join(map(str, ids))}"


def id_names(bundle: Bundle, feature: FeatureSpec, ids: Collection[int]) -> dict[int, str]:
    """Returns the names of these ids, for a feature that is not hashed.

    An id that stands for no value, such as that of a value dropped from the vocabulary, gets no name.
    """
    encoder = bundle.encoder
    names = {
        id_: value_name(encoder, feature, meaning)
        if isinstance(meaning, str)
        else _interval(subject(feature), *meaning)
        for id_, meaning in feature.meanings(ids, encoder.open_vocabularies(bundle.root)).items()
    }
    if feature.unknown_id is not None:
        names[feature.unknown_id] = f"{subject(feature)}{' has ' if feature.is_bag else '='}(unknown)"
    if not feature.is_bag:
        names[feature.missing_id] = value_name(encoder, feature, None)
    return names


def _interval(name: str, start: float, end: float) -> str:
    if start == -math.inf:
        return f"{name} is present" if end == math.inf else f"{name} < {_edge(end)}"
    return f"{name} ≥ {_edge(start)}" if end == math.inf else f"{name} in [{_edge(start)}, {_edge(end)})"


def _edge(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e16 else f"{value:.6g}"
