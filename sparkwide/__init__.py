"""sparkwide trains wide and deep models on sparse features, from a Spark table to a Spark table.

The public API is what `__all__` lists here and in `sparkwide.config`, `.ml`, `.airflow` and `.testing`. Every other
module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkwide._version import __version__
from sparkwide.errors import DataError, JobError, SparkwideError, TrainingError
from sparkwide.platforms import how_to_install

if TYPE_CHECKING:
    from sparkwide.config import Job
    from sparkwide.dataset.stream.reader import open_reader
    from sparkwide.diagnosis import doctor
    from sparkwide.inference.model import Model, load
    from sparkwide.job_file import load_job
    from sparkwide.pipeline import Result, promote, rollback, run

__all__ = [
    "DataError", "Job", "JobError", "Model", "Result", "SparkwideError", "TrainingError", "__version__",
    "doctor", "load", "load_job", "open_reader", "promote", "rollback", "run",
]  # fmt: skip

# These names are imported on first use, so that the command line, Airflow and serving load only what they need.
_HOMES = {
    "Job": "config",
    "load_job": "job_file",
    "doctor": "diagnosis",
    "Model": "inference.model",
    "load": "inference.model",
    "open_reader": "dataset.stream.reader",
    "Result": "pipeline",
    "promote": "pipeline",
    "rollback": "pipeline",
    "run": "pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sparkwide' has no attribute {name!r}")
    try:
        return getattr(import_module(f"sparkwide.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(how_to_install(error.name or ""), name=error.name) from None
