"""Bad rows stop a job with their file, row and column, or are counted and saved aside."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.errors import DataError, SparkwideError
from sparkwide.progress import log
from sparkwide.sources import formats
from sparkwide.sources.formats import FILE, PROBLEM
from sparkwide.sources.source import Opened, visible
from sparkwide.spark import sql
from sparkwide.storage.location import Location

_ALARM = "sparkwide found a bad row: it "
_POSITION = "_sparkwide_position"


def stopping(message: str) -> str:
    """Fails the task at the first bad row, so that a mistake does not wait for the end of a large job."""
    return f"CAST(raise_error(concat('{_ALARM}', {message})) AS STRING)"


@dataclass(frozen=True)
class Checked:
    """A source, and the way to its rows with every check in their PROBLEM column."""

    opened: Opened
    check: Callable[[Opened], DataFrame]

    def bad_rows(self) -> DataFrame:
        return self.check(self.opened).where(f"{PROBLEM} IS NOT NULL")

    def first(self) -> str | None:
        if (row := self.bad_rows().select(FILE, PROBLEM).first()) is None:
            return None
        if not self.opened.files:
            return f"{self.opened.source.origin or 'The DataFrame'}: a row {row[PROBLEM]}"
        file = formats.file_named(self.opened.files, row[FILE])
        with suppress(SparkwideError):  # Spark does not know a row's number, so this one file is read again, in order
            single = self.opened.only(file.location)
            numbered = Opened(
                single.source,
                single.frame.withColumn(_POSITION, F.monotonically_increasing_id()),
                single.files,
            )
            if found := self.check(numbered).where(f"{PROBLEM} IS NOT NULL").select(_POSITION, PROBLEM).first():
                return f"{file.location}, {formats.place_of(single.source, file, found[0])}, {found[1]}"
        return f"{file.location}: a row {row[PROBLEM]}"


@contextmanager
def explained(sources: Sequence[Checked]) -> Iterator[None]:
    """Turns the alarm of `stopping` into an error that says where the row is."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if _ALARM not in str(error):
            raise
        raise DataError(f"{_first(sources)}. Mend it, or set max_bad_rows to save such rows aside.") from None


def too_many(sources: Sequence[Checked], count: int, limit: int) -> DataError:
    return DataError(f"{count:,} rows are bad, and max_bad_rows is {limit:,}. The first: {_first(sources)}.")


def set_aside(sources: Sequence[Checked], count: int, folder: Location, final: Location) -> None:
    for source in sources if count else ():
        rows = source.bad_rows()
        fields = ", ".join(map(sql.name, visible(source.opened.frame)))
        rows.selectExpr(f"{FILE} AS file", f"{PROBLEM} AS problem", f"to_json(struct({fields})) AS row").write.mode(
            "append"
        ).parquet(folder.for_spark)
    if count:
        log.warning("%s bad rows are saved aside in %s. The first: %s.", f"{count:,}", final, _first(sources))


def _first(sources: Sequence[Checked]) -> str:
    return next(filter(None, (source.first() for source in sources)), "A row is bad")
