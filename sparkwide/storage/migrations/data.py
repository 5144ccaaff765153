"""Version 1's encoder, as it stands in encoded data and in bundles. Each feature held its whole block of the job."""

from typing import Any

Document = dict[str, Any]

_OF_THE_MODEL = ("columns", "use", "embedding_dim", "pooling", "optimizer")
_DEFAULTS = {"encoding": "hash", "min_count": 1, "transform": "auto", "parts": ["hour", "dayofweek"], "timezone": "UTC"}


def data_from_1(manifest: Document) -> Document:
    encoder = manifest["encoder"]
    features = list(map(_feature_from_1, encoder["features"]))
    target = encoder["target"] | {"column": manifest.get("data", manifest)["recipe"]["settings"]["label"]["column"]}
    return manifest | {"encoder": encoder | {"features": features, "targets": [target], "version": 1}}


def _feature_from_1(feature: Document) -> Document:
    settings = {key: value for key, value in feature["settings"].items() if value not in (None, [])}
    given = {key: value for key, value in settings.items() if key not in _OF_THE_MODEL and value != _DEFAULTS.get(key)}
    fitted = {key: value for key, value in feature.items() if value is not None}
    fitted["scalings"] = [fitted["scaling"]] if "scaling" in fitted else []
    return settings | fitted | {"given": given, "grows": "buckets" not in given, "exact": True}
