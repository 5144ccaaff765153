"""Builds an optimizer's chain from a job's keys.

Each update rule has a file. To add one, list it here, and give `config.Optimizer` its type and its keys.
"""

from sparkwide.config import Optimizer
from sparkwide.models.optimizers.adagrad import Adagrad
from sparkwide.models.optimizers.adam import Adam
from sparkwide.models.optimizers.averaging import Clock, DecayByAbsence, MovingAverage
from sparkwide.models.optimizers.chain import Chain, StepContext, Transformation
from sparkwide.models.optimizers.ftrl import Ftrl
from sparkwide.models.optimizers.gradients import ClipNorm, ClipValue, Divide, WeightDecay
from sparkwide.models.optimizers.sgd import Sgd

__all__ = ["OPTIMIZERS", "Chain", "StepContext", "optimizer_of"]

OPTIMIZERS: dict[str, type[Transformation]] = {"ftrl": Ftrl, "adam": Adam, "adagrad": Adagrad, "sgd": Sgd}


def optimizer_of(
    settings: Optimizer,
    *,
    batch_size: int = 1,
    average_rate: float = 0.0,
    absence_rate: float = 0.0,
    for_table: bool = False,
) -> Chain:
    """Returns the chain of transformations that the settings describe.

    The chain takes the gradient of a batch's summed loss. `average_rate` and `absence_rate` are rates per step, and 0
    turns them off.
    """
    chain: list[Transformation] = []
    if absence_rate:
        chain.append(DecayByAbsence(absence_rate))
    if settings.gradient == "mean":
        chain.append(Divide(batch_size))
    if settings.loss_scale != 1:
        chain.append(Divide(settings.loss_scale))
    if settings.clip_value:
        chain.append(ClipValue(settings.clip_value))
    if settings.clip_norm:
        chain.append(ClipNorm(settings.clip_norm))
    if settings.weight_decay:
        chain.append(WeightDecay(settings.weight_decay))
    chain.append(settings.build(OPTIMIZERS[settings.type]))
    if for_table and (average_rate or absence_rate):
        chain.append(Clock())
    if average_rate:
        chain.append(MovingAverage(average_rate))
    return Chain(tuple(chain))
