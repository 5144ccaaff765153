"""Migrates the bundles, checkpoints and insights of earlier format versions."""

from sparkwide.storage.migrations.data import Document, data_from_1, data_from_2

_SLOTS = {"ftrl": ["n", "z"], "adam": ["m", "v"], "adagrad": ["n"], "sgd": []}


def bundle_from_1(manifest: Document) -> Document:
    """Migrates a bundle from version 1, which had no checksums and kept features' model settings in the encoder."""
    layout = _layout_from_1(manifest["layout"], manifest["encoder"]["features"], manifest["model"]["type"] == "din")
    return data_from_1(manifest) | {"layout": layout, "checksums": {}}


def bundle_from_2(manifest: Document) -> Document:
    """Migrates a bundle from version 2, in which only the recipe said how long a history may be."""
    manifest = data_from_2(manifest)
    if history := manifest["data"]["recipe"]["settings"].get("history"):
        histories = {f"{column}_history".lower() for column in (history["item"], *history.get("attributes", ()))}
        for feature in (f for f in manifest["encoder"]["features"] if f["columns"][0].lower() in histories):
            feature["max_length"] = min(filter(None, (feature.get("max_length"), history.get("max_length", 50))))
    return manifest


def insights_from_1(manifest: Document) -> Document:
    """Drops the strongest weights of version 1, which named values of hashed features that a report must not show."""
    return manifest | {"weights": None}


def checkpoint_from_1(manifest: Document) -> Document:
    return manifest | {"state": manifest["position"], "checksums": {}}


def _layout_from_1(layout: Document, features: list[Document], attends: bool) -> Document:
    lists = {f["name"]: f for f in features if f["is_bag"] or f["settings"]["encoding"] == "split_hash"}
    embeddings: list[list[str]] = []
    for table in (table for table in layout["tables"] if table["name"] != "wide"):
        names = [f["name"] for f in features if f["name"] in layout["spaces"][table["space"]]["offsets"]]
        embeddings += filter(None, [[name for name in names if name not in lists]])
        embeddings += [[name] for name in names if name in lists]
    singles = {name for names in embeddings for name in names} - lists.keys()
    pooling: dict[str, str] = {}
    histories: dict[int, list[str]] = {}
    for name in (names[0] for names in embeddings if names[0] in lists):
        if is_history := attends and lists[name]["settings"]["share"] in singles:
            histories.setdefault(lists[name]["width"], []).append(name)
        pooling[name] = lists[name]["settings"]["pooling"] or ("mean" if is_history else "sum")
    return layout | {
        "tables": [table | {"slots": _SLOTS[table["optimizer"]["type"]]} for table in layout["tables"]],
        "embeddings": embeddings,
        "pooling": pooling,
        "fields": {name: lists[name]["width"] for name in pooling if pooling[name] == "concat"},
        "histories": list(histories.values()),
    }
