"""Ids and values in the data's own words, such as `carrier=EV × origin=EWR` or `distance in [500, 750)`."""

from collections.abc import Collection

from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import UNKNOWN_ID, FeatureSpec
from sparkwide.encodings.vocabulary import values_of
from sparkwide.evaluation.metrics import MISSING_VALUE
from sparkwide.models.bundle import Bundle
from sparkwide.values.text import cross_members

_LONGEST_VALUE = 80
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def shown(value: str | None) -> str:
    """Blank values are quoted and long ones cut, so that all can be seen."""
    if value is None:
        return MISSING_VALUE
    value = value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}…"
    return value if value and value == value.strip() else f'"{value}"'


def subject(feature: FeatureSpec) -> str:
    """Its name, without what only tells it from another encoding of the same column."""
    return feature.name.removesuffix(f":{feature.encoding}")


def value_name(encoder: Encoder, feature: FeatureSpec, text: str | None) -> str:
    """`text` is canonical, or None for a missing value."""

    def equation(name: str, value: str | None) -> str:
        is_weekday = (time := encoder.time_part(name)) and time.part == "dayofweek"
        return f"{name}={_WEEKDAYS[int(value)] if is_weekday and value else shown(value)}"

    if feature.is_cross and text is not None:
        return " × ".join(map(equation, feature.columns, cross_members(text)))
    return f"{subject(feature)} has {shown(text)}" if feature.is_bag else equation(subject(feature), text)


def id_names(bundle: Bundle, feature: FeatureSpec, ids: Collection[int]) -> dict[int, str]:
    """For a feature that is not hashed. An id that stands for nothing, such as a forgotten value's, has no name."""
    encoder = bundle.encoder
    if feature.encoding == "onehot":
        values = values_of(bundle.root, encoder.by_name[feature.owner], list(ids))
        names = {id_: value_name(encoder, feature, value) for id_, value in values.items()}
        names[UNKNOWN_ID] = f"{subject(feature)}{' has ' if feature.is_bag else '='}(unknown)"
    elif feature.encoding == "bucketize":
        names = {id_: _interval(feature, id_) for id_ in ids if id_ <= len(feature.edges)}
    else:
        first = feature.first_id or 0
        names = {id_: value_name(encoder, feature, str(first + id_)) for id_ in ids if id_ < feature.buckets}
    if not feature.is_bag:
        names[feature.missing_id] = value_name(encoder, feature, None)
    return names


def _interval(feature: FeatureSpec, bucket: int) -> str:
    name, edges = subject(feature), feature.edges
    if not edges:
        return f"{name} is present"
    if bucket == 0:
        return f"{name} < {_edge(edges[0])}"
    if bucket == len(edges):
        return f"{name} ≥ {_edge(edges[-1])}"
    return f"{name} in [{_edge(edges[bucket - 1])}, {_edge(edges[bucket])})"


def _edge(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e16 else f"{value:.6g}"
