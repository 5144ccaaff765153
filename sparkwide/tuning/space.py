"""Defines the search space: the settings that a search tries, and their ranges."""

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from sparkwide.config import Job
from sparkwide.config.loading import with_settings
from sparkwide.config.tuning import Range, Space
from sparkwide.errors import JobError
from sparkwide.models.networks import network_of


def space_of(job: Job) -> Space:
    """Returns the job's search space, or a default one in which learning rates vary around the job's values.

    The default space leaves out the sizes that a warm start or pretrained embeddings have fixed.
    """
    if job.tune.space:
        return {key: _fitted(job, key, x) if isinstance(x, Range) else x for key, x in job.tune.space.items()}
    network, space = network_of(job.model), Space()
    parts = ["wide"] * network.WIDE + ["layers"] * network.DEEP
    for part in (*parts, *{"embeddings"} & job.optimizer.model_fields_set):
        rate = getattr(job.optimizer, part).learning_rate
        space[f"optimizer.{part}.learning_rate"] = Range(low=rate / 5, high=rate * 5, log=True)
    if network.WIDE and job.optimizer.wide.type == "ftrl":
        space["optimizer.wide.l2"] = Range(low=0.1, high=100.0, log=True)
    space["train.average"] = (0, 0.3, 1, 2)
    if network.DEEP:
        space["train.absence_decay"] = (0, 0.3, 1, 3)
    if network.DEEP and job.optimizer.layers.type == "adam":
        space["optimizer.layers.decay"] = Range(low=0.03, high=10.0, log=True)
    if network.DEEP and job.model.type != "custom":
        space["model.dropout"] = (0, 0.1, 0.3)
        if not job.train.init_from:
            space["model.hidden"] = ([128, 64], [256, 128, 64], [512, 256], [256, 256, 256])
        if not (job.train.init_from or any(block.pretrained for block in job.features)):
            space["model.embedding_dim"] = (8, 16, 32)
    return space


def _fitted(job: Job, key: str, ends: Range) -> Range:
    """Returns the range with integer ends if the key takes only integers, even if an end is written as 1e3."""
    if ends.is_whole or ends.low % 1 or ends.high % 1:
        return ends
    try:
        with_settings(job, {key: ends.low + 0.5})
    except JobError:
        return Range(low=int(ends.low), high=int(ends.high), log=ends.log)
    return ends


def distributions_of(space: Space) -> dict[str, BaseDistribution]:
    """Returns Optuna's distribution for each key. A choice is drawn by index, since Optuna takes no list as a value."""

    def distribution(values: Range | tuple[object, ...]) -> BaseDistribution:
        if isinstance(values, tuple):
            return CategoricalDistribution(range(len(values)))
        if values.is_whole:
            return IntDistribution(int(values.low), int(values.high), values.log)
        return FloatDistribution(values.low, values.high, values.log)

    return {key: distribution(values) for key, values in space.items()}
