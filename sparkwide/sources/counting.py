"""Counts a source's rows, by which a scheduler can tell whether a day of a table has arrived."""

from collections.abc import Mapping

from pyspark.sql import SparkSession

from sparkwide.config import Source
from sparkwide.errors import NoFiles, NoRows
from sparkwide.sources.derive import mentioned, needed_by, words
from sparkwide.sources.source import SETTINGS, open_source
from sparkwide.spark import session


def count_rows(spark: SparkSession, settings: Source, derive: Mapping[str, str]) -> int:
    """Returns the number of rows that the source's `where` keeps, which may use the columns of `derive`."""
    with session.settings(spark, SETTINGS):
        try:
            source = open_source(spark, settings, (), derive)
        except (NoFiles, NoRows):
            return 0
        needed = needed_by(words([settings.where]), derive)
        types = {x: source.kind_of(x) for x in mentioned([*needed.values(), settings.where], source.columns)}
        return source.with_sql(needed, types, only=()).frame.count()
