"""MLflow imports this module to load a logged model. The bundle is stored as it is, and nothing is pickled."""

from typing import Any

import pandas as pd

from sparkwide.inference.model import load


class Served:
    def __init__(self, path: str) -> None:
        self._model = load(path)

    def predict(self, rows: Any, params: Any = None) -> Any:
        """Returns a prediction for each raw row or, with several labels, a DataFrame with a column for each label."""
        model = self._model
        if len(model.labels) == 1:
            return model.predict(rows)
        return pd.DataFrame({f"prediction_{label}": model.predict(rows, label) for label in model.labels})


def _load_pyfunc(path: str) -> Served:
    return Served(path)
