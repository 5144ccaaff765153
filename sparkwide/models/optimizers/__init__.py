"""The optimizers, one in each file. To add one, list it here, and give `config.Optimizer` its type and its keys."""

from sparkwide.config import Optimizer
from sparkwide.models.optimizers.adagrad import Adagrad
from sparkwide.models.optimizers.adam import Adam
from sparkwide.models.optimizers.base import BaseOptimizer, StepContext
from sparkwide.models.optimizers.ftrl import Ftrl
from sparkwide.models.optimizers.sgd import Sgd

__all__ = ["OPTIMIZERS", "BaseOptimizer", "StepContext", "optimizer_of"]

OPTIMIZERS: dict[str, type[BaseOptimizer]] = {"ftrl": Ftrl, "adam": Adam, "adagrad": Adagrad, "sgd": Sgd}


def optimizer_of(settings: Optimizer) -> BaseOptimizer:
    return OPTIMIZERS[settings.type](settings)
