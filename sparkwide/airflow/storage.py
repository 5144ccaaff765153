"""Turns a job's paths and URIs into path objects that Airflow can read."""

import re
from pathlib import Path

from airflow.sdk import Connection, ObjectStoragePath
from upath import UPath


def stored_at(location: str, conn_id: str | None) -> Path | UPath:
    if "://" not in location:
        return Path(location.removeprefix("file:")).expanduser()
    if location.startswith("hdfs://"):  # No Airflow provider handles HDFS, so the connection is read here.
        known = Connection.get(conn_id) if conn_id else None
        given = {"host": known.host, "port": known.port, "user": known.login} if known else {}
        return UPath(location, **{key: value for key, value in given.items() if value})
    # Hadoop uses other URI schemes than Airflow, and puts an Azure container where Airflow expects a connection.
    uri = re.sub(r"^s3[an]://", "s3://", location)
    uri = re.sub(r"^(?:abfs|wasb)s?://([^@/]+)@[^/]+", r"abfs://\1", uri)
    return ObjectStoragePath(uri, conn_id=conn_id)
