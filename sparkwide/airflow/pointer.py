"""Reads what the DAG needs of a live pointer. sparkwide's own reader needs pyarrow, which Airflow may lack."""

import json
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from upath import UPath

from sparkwide.storage.dates import is_before


@dataclass(frozen=True)
class LivePointer:
    root: Path | UPath

    def live(self) -> dict[str, Any] | None:
        """Returns the live model's entry, or None if no model is live."""
        return self._document().get("promotions", [None])[-1]

    def had_no_model_before(self, day: date) -> bool:
        """Returns whether the pointer is in use, but has never held a model from before this day.

        A path that was mistyped has no journal, so it does not count as such a pointer.
        """
        document = self._document()
        dates = [entry["as_of"] for entry in document.get("promotions", ())]
        dates += filter(None, [document.get("pruned_since")])
        has_earlier = any(as_of is None or is_before(as_of, str(day)) for as_of in dates)
        return not has_earlier and (self.root / "journal").exists()

    def _document(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.root / "live.json").read_bytes()))
        except FileNotFoundError:
            return {}
