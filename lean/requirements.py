"""Divides the requirements of ../pyproject.toml between the lean distribution and its extras, so each stands once."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement

_TO_PREDICT = ("numpy", "onnxruntime", "psutil", "pyarrow", "pydantic", "xxhash")
_SHARED_EXTRAS = ("gpu", "hdfs", "mlflow", "scipy", "tensorboard")
# Petastorm requires PySpark and an old setuptools, which would displace a platform's own. So it is installed with
# --no-deps, and the extra `train` brings the packages that it imports.
_LEFT_OUT = ("petastorm", "pyspark")
_FOR_PETASTORM = ("dill", "diskcache", "fsspec", "future", "packaging", "pyzmq", "six")


class Requirements(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        whole = tomllib.loads(Path(self.root, "../pyproject.toml").read_text())["project"]
        lines = {Requirement(line).name: line for line in whole["dependencies"]}
        metadata["dependencies"] = [lines.pop(name) for name in _TO_PREDICT]
        metadata["optional-dependencies"] = {
            "derive": [lines["duckdb"]],
            "search": [lines["faiss-cpu"]],
            "train": [*(line for name, line in lines.items() if name not in _LEFT_OUT), *_FOR_PETASTORM],
            **{name: whole["optional-dependencies"][name] for name in _SHARED_EXTRAS},
        }
