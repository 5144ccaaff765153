"""Recognises the managed platform that a process runs on, so that advice can name that platform's own settings."""

import os
from typing import NamedTuple


class Platform(NamedTuple):
    name: str
    setting: str
    """The way to give Spark a setting there, with a place for its key and its value."""
    storage: str
    """An example of a folder that the driver and the executors share there."""
    page: str

    def how_to_set(self, key: str, value: object) -> str:
        return self.setting.format(key=key, value=value)


DATABRICKS = Platform(
    "Databricks", "the line `{key} {value}` in the cluster's Spark config", "/Volumes/main/ml/models", "databricks"
)
EMR = Platform("Amazon EMR", "`--conf {key}={value}` among the step's arguments", "s3://bucket/models", "emr")
DATAPROC = Platform("Dataproc", "`--properties={key}={value}` for gcloud", "gs://bucket/models", "dataproc")
PLAIN = Platform("plain Spark", "`--conf {key}={value}` for spark-submit", "s3a://bucket/models", "clusters")


def recognise(spark_version: str = "") -> Platform:
    """Returns the platform, by the variable that each one sets or by the suffix of Amazon's builds of Spark."""
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return DATABRICKS
    if "-amzn" in spark_version:
        return EMR
    return DATAPROC if {"DATAPROC_VERSION", "DATAPROC_IMAGE_VERSION"} & os.environ.keys() else PLAIN


def how_to_install(module: str) -> str:
    """Returns a sentence that says how to get a module that the lean distribution leaves out."""
    return {
        "petastorm": "Petastorm is not installed. Run: pip install --no-deps petastorm==0.13.1",
        "pyspark": "This needs Spark. Run it under spark-submit or in a notebook, or install the whole of sparkwide.",
    }.get(module.partition(".")[0], f"The module {module} is missing. With sparkwide-lean, add its extra `train`.")
