"""Handles bad rows, which either stop a job with their file, row and column, or are counted and saved aside."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.errors import DataError, SparkwideError
from sparkwide.progress import log
from sparkwide.sources import formats
from sparkwide.sources.formats import FILE, PROBLEM, RAW, fault_of
from sparkwide.sources.rows import FrameRows
from sparkwide.sources.source import OpenSource
from sparkwide.spark import sql
from sparkwide.storage.location import Location
from sparkwide.values.checks import Checks

_ALARM = "sparkwide found a bad row: it "
_POSITION = "_sparkwide_position"


def stop_at_the_first(checks: Checks) -> None:
    """Fails the task if a row is bad, so that a mistake shows before the end of a large job."""
    if checks.problems:
        raise DataError(_ALARM + fault_of(checks.problems[min(checks.problems)]))


@dataclass(frozen=True)
class Checked:
    """A source, together with a function that returns its rows with any failed check in their PROBLEM column."""

    source: OpenSource
    check: Callable[[OpenSource], DataFrame]

    def bad_rows(self) -> DataFrame:
        return self.check(self.source).where(f"{PROBLEM} IS NOT NULL")

    def first(self) -> str | None:
        """Returns a message that says where the first bad row is and what is wrong, or None if no row is bad."""
        if (row := self.bad_rows().select(FILE, PROBLEM).first()) is None:
            return None
        if not self.source.files:
            return f"{self.source.settings.origin or 'The DataFrame'}: a row {fault_of(row[PROBLEM])}"
        file = formats.file_named(self.source.files, row[FILE])
        # Spark does not know a row's number, so this one file is read again in order.
        with suppress(SparkwideError):
            single = self.source.only(file.location)
            positions = single.rows.frame.withColumn(_POSITION, F.monotonically_increasing_id())
            numbered = replace(single, rows=FrameRows(positions))
            if found := self.check(numbered).where(f"{PROBLEM} IS NOT NULL").select(_POSITION, PROBLEM).first():
                return f"{file.location}, {formats.place_of(single.settings, file, found[0])}, {fault_of(found[1])}"
        return f"{file.location}: a row {fault_of(row[PROBLEM])}"


@contextmanager
def explained(sources: Sequence[Checked]) -> Iterator[None]:
    """Turns the task failure from `stop_at_the_first` into an error that says where the bad row is."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if _ALARM not in str(error):
            raise
        raise DataError(f"{_first(sources)}. Mend it, or set max_bad_rows to save such rows aside.") from None


def too_many(sources: Sequence[Checked], count: int, limit: int) -> DataError:
    return DataError(f"{count:,} rows are bad, and max_bad_rows is {limit:,}. The first: {_first(sources)}.")


def set_aside(sources: Sequence[Checked], count: int, folder: Location, final: Location) -> None:
    """Saves the bad rows in `folder`, and warns that they can be found in `final`, its published location."""
    for checked in sources if count else ():
        rows = checked.bad_rows()
        fields = ", ".join(map(sql.name, checked.source.columns))
        parts = f"split({PROBLEM}, chr({ord(RAW)}), 2)"
        saved = {"file": FILE, "problem": f"{parts}[0]", "row": f"to_json(struct({fields}))"}
        sql.select(rows, saved | {"text": f"try_element_at({parts}, 2)"}).write.mode("append").parquet(folder.for_spark)
    if count:
        log.warning("%s bad rows are saved aside in %s. The first: %s.", f"{count:,}", final, _first(sources))


def _first(sources: Sequence[Checked]) -> str:
    return next(filter(None, (source.first() for source in sources)), "A row is bad")
