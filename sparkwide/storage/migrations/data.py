"""Migrates the encoders of earlier format versions, which are stored in encoded data and in bundles."""

from typing import Any

Document = dict[str, Any]

_MISSING_BIN = 32
_OF_THE_MODEL = ("columns", "use", "embedding_dim", "pooling", "optimizer")
_DEFAULTS = {"encoding": "hash", "min_count": 1, "transform": "auto", "parts": ["hour", "dayofweek"], "timezone": "UTC"}


def data_from_1(manifest: Document) -> Document:
    """Migrates a manifest from version 1, in which each feature held its whole block of the job file."""
    encoder = manifest["encoder"]
    features = list(map(_feature_from_1, encoder["features"]))
    target = encoder["target"] | {"column": manifest.get("data", manifest)["recipe"]["settings"]["label"]["column"]}
    return manifest | {"encoder": encoder | {"features": features, "targets": [target], "version": 1}}


def data_from_2(manifest: Document) -> Document:
    """Migrates a manifest from version 2, which had no spellings.

    They are rebuilt from its recipe, which names the markers of missing values, and its profile, which has their rates.
    """
    encoder, data = manifest["encoder"], manifest.get("data", manifest)
    marks = data["recipe"]["settings"].get("input", {}).get("missing", [])
    spellings: dict[str, Document] = {}
    for feature in encoder["features"]:
        for column in feature["columns"]:
            own = spellings.setdefault(column.lower(), {} if column in encoder["derive"] else {"missing": marks})
            if len(feature["columns"]) == 1 and feature["encoding"] in ("hash", "split_hash"):
                own["is_private"] = True
            if len(feature["columns"]) == 1 and feature["encoding"] not in ("target", "split_hash"):
                histogram = data["profile"][feature["name"]]
                own["missing_rate"] = histogram["counts"][_MISSING_BIN] / max(histogram["rows"], 1)
    # The first label's figures stood apart from those of the others.
    labels = {"label": (data["label_mean"], data["weight_mean"])} | data.get("later_labels", {})
    data["labels"] = {name: {"mean": mean, "weight_mean": weight} for name, (mean, weight) in labels.items()}
    if encoder.get("version") == 1:  # A warm start under version 2 kept its parent's rules.
        spellings = {column: spelling | {"is_literal": True} for column, spelling in spellings.items()}
        data["recipe"]["identity"] = {"is_hashed_by_spark": True}
    return manifest | {"encoder": encoder | {"spellings": spellings, "transforms": _transforms(encoder, data)}}


def _transforms(encoder: Document, data: Document) -> list[Document]:
    """Returns the transforms of version 2, which kept its SQL in the encoder and its history only in the recipe."""
    steps = [{"kind": "derive", "makes": encoder["derive"], "types": encoder["types"]}]
    if history := data["recipe"]["settings"].get("history"):
        makes = {f"{column}_history": None for column in (history["item"], *history.get("attributes", ()))}
        reads = dict.fromkeys(makes, (history["user"], history["time"]))
        steps.append({"kind": "history", "makes": makes, "reads": reads, "key": [history["user"]], "settings": history})
    return steps


def _feature_from_1(feature: Document) -> Document:
    settings = {key: value for key, value in feature["settings"].items() if value not in (None, [])}
    given = {key: value for key, value in settings.items() if key not in _OF_THE_MODEL and value != _DEFAULTS.get(key)}
    fitted = {key: value for key, value in feature.items() if value is not None}
    fitted["scalings"] = [fitted["scaling"]] if "scaling" in fitted else []
    return settings | fitted | {"given": given, "grows": "buckets" not in given, "exact": True}
