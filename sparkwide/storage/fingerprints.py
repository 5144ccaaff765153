"""Computes fingerprints, which are hashes of the settings and inputs that shaped an output.

A stage compares fingerprints to tell whether its output is up to date or stale.
"""

import hashlib
import json
from typing import Any


def fingerprint(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=lambda part: part.model_dump(mode="json", exclude_defaults=True))
    return hashlib.sha256(text.encode()).hexdigest()[:16]
