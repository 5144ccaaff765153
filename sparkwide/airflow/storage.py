"""A job's paths and URIs, as Airflow reaches them."""

import re
from pathlib import Path

from airflow.sdk import ObjectStoragePath


def stored_at(location: str, conn_id: str | None) -> Path | ObjectStoragePath:
    if "://" not in location:
        return Path(location.removeprefix("file:")).expanduser()
    # Hadoop has its own names for stores, and puts an Azure container where Airflow expects a connection.
    uri = re.sub(r"^s3[an]://", "s3://", location)
    uri = re.sub(r"^(?:abfs|wasb)s?://([^@/]+)@[^/]+", r"abfs://\1", uri)
    return ObjectStoragePath(uri, conn_id=conn_id)
