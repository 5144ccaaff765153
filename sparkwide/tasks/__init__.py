"""Lists the tasks that a model can learn. Each task defines its label, loss, predictions and metrics in one file."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from sparkwide.tasks.binary import Binary
from sparkwide.tasks.huber import Huber
from sparkwide.tasks.metric import Metric
from sparkwide.tasks.multiclass import Multiclass
from sparkwide.tasks.quantile import Quantile
from sparkwide.tasks.ranking import Ranking
from sparkwide.tasks.regression import Regression
from sparkwide.tasks.retrieval import Retrieval
from sparkwide.tasks.target import LabelTotals, Target
from sparkwide.tasks.tweedie import Poisson, Tweedie

__all__ = ["TASKS", "AnyTarget", "LabelTotals", "Metric", "Target"]

TASKS: dict[str, type[Target]] = {
    "binary": Binary,
    "regression": Regression,
    "multiclass": Multiclass,
    "ranking": Ranking,
    "retrieval": Retrieval,
    "poisson": Poisson,
    "tweedie": Tweedie,
    "huber": Huber,
    "quantile": Quantile,
}
"""The class of each task, by `Label.objective`."""


def _of_its_task(stored: Any) -> Any:
    return TASKS.get(stored.get("task", ""), Target).model_validate(stored) if isinstance(stored, dict) else stored


AnyTarget = Annotated[SerializeAsAny[Target], BeforeValidator(_of_its_task)]
"""The type of a stored record's field that holds a `Target`, which is read back as the subclass of its task."""
