"""Defines the sensors that wait for a day's input to arrive, and to be whole."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import AirflowException, AirflowSensorTimeout
from airflow.sdk import BaseSensorOperator, Context
from upath import UPath

from sparkwide.airflow.days import DailyJob, input_places
from sparkwide.airflow.storage import stored_at
from sparkwide.airflow.tasks import StageOperator, day_of

_MOST_SECONDS_BETWEEN_LOOKS = 60  # The task holds its worker slot for this long.


class MarkerSensor(BaseSensorOperator):
    """Waits for a file that marks the day's data as complete."""

    def __init__(self, *, job: DailyJob, marker: str, storage_conn_id: str | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.job, self.marker, self.storage_conn_id = job, marker, storage_conn_id

    def poke(self, context: Context) -> bool:
        marker = self.job.filled(self.marker, day_of(context))
        self.log.info("Looking for %s", marker)
        return stored_at(marker, self.storage_conn_id).exists()


class FilesSensor(BaseSensorOperator):
    """Waits until each path of the day's input has a `_SUCCESS` file, or has files that have stopped changing."""

    def __init__(self, *, job: DailyJob, storage_conn_id: str | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.job, self.storage_conn_id = job, storage_conn_id

    def poke(self, context: Context) -> bool:
        names = input_places(self.job.on(day_of(context)))
        self.log.info("Looking at %s", ", ".join(names))
        places = [stored_at(name, self.storage_conn_id) for name in names]
        unmarked = [place for place in places if not (place.is_dir() and (place / "_SUCCESS").exists())]

        def look() -> list[object] | None:
            listings: list[object] = [_listing(place) for place in unmarked]
            return listings if all(listings) else None

        return not unmarked or _has_settled(look, self.poke_interval)


class RowsSensor(BaseSensorOperator, StageOperator):
    """Waits until Spark finds rows in the day's input, and their number has stopped changing.

    Only waiting tells a day that is late from one that is empty, so a day that has no rows in the end counts as empty.
    """

    def poke(self, context: Context) -> bool:
        file = stored_at(self.job.on(day_of(context)).workdir, self.storage_conn_id) / "count.json"

        def look() -> int:
            if file.exists():
                file.unlink()  # Otherwise a driver that never started would seem to have counted.
            self.submit(context)
            if not file.exists():
                raise AirflowException(f"count left no {file}. See the driver's log.")
            self._rows = int(json.loads(file.read_bytes())["input_rows"])
            self.log.info("The input has %d rows.", self._rows)
            return self._rows

        return _has_settled(look, self.poke_interval)

    def execute(self, context: Context) -> None:
        try:
            super().execute(context)
        except AirflowSensorTimeout:
            if self._rows:
                raise
            self.log.warning("No rows have come, so the day counts as empty.")


def _has_settled(look: Callable[[], object], seconds: float) -> bool:
    """Returns whether two looks find something, and find the same. Airflow keeps no state between two pokes."""
    if not (first := look()):
        return False
    time.sleep(min(seconds, _MOST_SECONDS_BETWEEN_LOOKS))
    return look() == first


def _listing(place: Path | UPath) -> dict[str, tuple[int, float]]:
    """Returns the size and time of each file, or nothing if there is no data or a writer is evidently at work."""
    if hasattr(place, "fs"):
        place.fs.invalidate_cache()
    try:
        found = {str(file): file.stat() for file in _files(place)}
    except FileNotFoundError:
        return {}
    names = [name.removeprefix(str(place)) for name in found]
    is_being_written = any("/_temporary/" in name or name.endswith("._COPYING_") for name in names)
    has_data = any(not name.rpartition("/")[2].startswith(("_", ".")) for name in names)
    return {} if is_being_written or not has_data else {x: (stat.st_size, stat.st_mtime) for x, stat in found.items()}


def _files(place: Path | UPath) -> Iterator[Path | UPath]:
    if not place.is_dir():
        yield place
        return
    for child in place.iterdir():
        if child != place:  # An object store may list a folder's own marker.
            yield from _files(child)
