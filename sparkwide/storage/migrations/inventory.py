"""Recognizes the output of version 1, which kept no inventory, by its manifests' keys and its files' names."""

import json
import re
from contextlib import suppress

from sparkwide.storage.location import Location

_SPARK = r"(_SUCCESS|part-\d+-[0-9a-f-]{36}[.-]c\d+(\.\w+)*\.(parquet|txt))"
_SPLIT = "(train|valid|test)"
_VOCABULARIES = rf"vocabularies/(feature=[^/]+/)?{_SPARK}"
_TABLE = r"(wide|embeddings)\w*\.\w+\.npy"

_FILES_BY_MANIFEST_KEYS = {
    ("encoder", "parts"): rf"{_SPLIT}/part-\d+\.parquet|{_VOCABULARIES}|_examples\.parquet|rejected/{_SPARK}",
    ("encoder", "layout"): (
        rf"graph\.json|summary\.txt|{_VOCABULARIES}|state/(layers\.npz|{_TABLE})|saved_model/"
        rf"((saved_model|fingerprint)\.pb|assets/{_TABLE}|variables/variables\.(index|data-\d+-of-\d+))"
    ),
    ("model_id", "curves"): rf"insights\.json|thresholds-{_SPLIT}\.csv|predictions/{_SPARK}",
    ("model_id", "drift"): _SPARK,
    ("format", "features"): rf"{_SPLIT}/({_SPARK}|part-\d+\.tfrecord|_metadata\.json|_file_list\.txt)",
}


def files_from_1(folder: Location, manifest: str) -> str | None:
    """Returns a pattern for the files that version 1 wrote into `folder`, or None if it did not write the folder."""
    if folder.name == "score-rejected":  # This is the only folder without a manifest.
        return _SPARK
    with suppress(OSError, ValueError, TypeError):
        keys = set(json.loads((folder / manifest).read_bytes()))
        for marks, files in _FILES_BY_MANIFEST_KEYS.items():
            if keys >= {"format_version", *marks}:
                return f"{re.escape(manifest)}|{files}"
    return None
