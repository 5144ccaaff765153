"""Defines the job file's sections as frozen, validated pydantic models."""

from sparkwide.config.features import Feature
from sparkwide.config.job import Job
from sparkwide.config.label import Label
from sparkwide.config.lookups import Aggregate, History, Join
from sparkwide.config.optimizer import Optimizer, Optimizers
from sparkwide.config.outputs import Evaluate, Mlflow, Promote, Score
from sparkwide.config.rows import Sample, Split
from sparkwide.config.source import Source
from sparkwide.config.training import Model, Train
from sparkwide.config.tuning import Tune

__all__ = [
    "Aggregate", "Evaluate", "Feature", "History", "Job", "Join", "Label", "Mlflow", "Model", "Optimizer",
    "Optimizers", "Promote", "Sample", "Score", "Source", "Split", "Train", "Tune",
]  # fmt: skip
