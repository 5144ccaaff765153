"""Where predictions are written: a folder, or a table's partition. Either is replaced whole, or not at all."""

import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkwide.artifacts.location import Location
from sparkwide.artifacts.manifests import Manifest
from sparkwide.artifacts.publishing import publishing
from sparkwide.encode.versions import describe, provider_of
from sparkwide.errors import JobError
from sparkwide.spark import session, sql

_TRANSACTIONAL = ("delta", "iceberg")
_ESCAPED_IN_PATHS = re.compile(r"""[\x00-\x1f"#%'*/:=?\\\x7f{\[\]^]""")  # as Hive does


class PredictionsManifest(Manifest):
    FILE: ClassVar[str] = "_manifest.json"  # readers of Parquet pass over such a name

    fingerprint: str
    model_id: str
    rows: int
    rejected: int
    unknown: dict[str, int]
    """By feature, the values that its vocabulary lacks."""
    drift: dict[str, float]
    """By feature, the population stability index against training."""


Write = Callable[[Location], PredictionsManifest]
"""Writes the predictions into a folder, and says what it wrote."""


@dataclass(frozen=True)
class Folder:
    root: Location
    partition: Mapping[str, str]

    def __str__(self) -> str:
        return str(self.target)

    @property
    def target(self) -> Location:
        steps = (f"{_escaped(column)}={_escaped(value)}" for column, value in self.partition.items())
        return reduce(Location.__truediv__, steps, self.root)

    def current(self) -> PredictionsManifest | None:
        return PredictionsManifest.find(self.target)

    def check(self, _: StructType) -> None:
        ours = self.current() or not self.target.renames_folders  # there, a failed run leaves parts unmarked
        names = (
            [child.name for child in self.target.children()]
            if self.target.is_folder()
            else [self.target.name] * self.target.exists()
        )
        if foreign := [
            name for name in names if not (name.startswith(("_", ".")) or (ours and name.startswith("part-")))
        ]:
            raise JobError(
                f"score.path {self.target} holds {foreign[0]!r}, which scoring would remove. Choose another."
            )

    def publish(self, _: StructType, write: Write) -> PredictionsManifest:
        with publishing(self.target, PredictionsManifest.FILE, self.root if self.partition else None) as draft:
            manifest = write(draft)
            manifest.write(draft)
        return manifest


@dataclass(frozen=True)
class Table:
    spark: SparkSession
    name: str
    partition: Mapping[str, str]
    scratch: Location

    def __str__(self) -> str:
        return self.name + "".join(f" {column}={value}" for column, value in self.partition.items())

    @property
    def _quoted(self) -> str:
        return sql.table_name(self.name)

    def _exists(self) -> bool:
        with sql.blaming("score.table"):
            return self.spark.catalog.tableExists(self._quoted)

    def current(self) -> PredictionsManifest | None:
        """Others may delete from a table, so it is always written again."""
        return None

    def check(self, schema: StructType) -> None:
        if not self._exists():
            return
        columns = self.spark.catalog.listColumns(self._quoted)
        have = {column.name.lower(): column.dataType for column in columns}
        want = {field.name.lower(): field.dataType.simpleString() for field in schema}
        want |= {column.lower(): have.get(column.lower(), "string") for column in self.partition}
        partitioned = [column.name.lower() for column in columns if column.isPartition]
        if have != want or partitioned != [column.lower() for column in self.partition]:
            raise JobError(
                f"score.table {self.name} has the columns {have}, partitioned by {partitioned}, but the predictions "
                f"have {want}, partitioned by {list(self.partition)}. Match keys and score.partition to it."
            )

    def publish(self, schema: StructType, write: Write) -> PredictionsManifest:
        if not self._exists():
            self._create(schema)
        if provider_of(self.spark, self._quoted) == "parquet":
            manifest = self._swap_in(schema, write)
        else:
            with self._staged() as folder:
                manifest = write(folder)
                self._insert(self.spark.read.schema(schema).parquet(folder.for_spark_reader))
        self.spark.catalog.refreshTable(self._quoted)
        return manifest

    def _create(self, schema: StructType) -> None:
        database, dot, _ = self._quoted.rpartition("`.`")
        fields = [f"{sql.name(field.name)} {field.dataType.simpleString()}" for field in schema]
        by = ", ".join(map(sql.name, self.partition))
        fields += [f"{sql.name(column)} STRING" for column in self.partition]
        with sql.blaming("score.table"):
            if dot and not self.spark.catalog.databaseExists(f"{database}`"):
                self.spark.sql(f"CREATE DATABASE IF NOT EXISTS {database}`")
            partitioned = f"PARTITIONED BY ({by})" if by else ""
            self.spark.sql(
                f"CREATE TABLE IF NOT EXISTS {self._quoted} ({', '.join(fields)}) USING parquet {partitioned}"
            )

    def _swap_in(self, schema: StructType, write: Write) -> PredictionsManifest:
        """Spark's own overwrite deletes first and writes second, so a failure would lose the earlier rows."""
        folder = Folder(
            Location.of(unquote(describe(self.spark, self._quoted)["Location"])),
            {k.lower(): v for k, v in self.partition.items()},
        )
        manifest = folder.publish(schema, write)
        if self.partition:
            spec = ", ".join(f"{sql.name(column)} = {sql.literal(value)}" for column, value in self.partition.items())
            self.spark.sql(f"ALTER TABLE {self._quoted} ADD IF NOT EXISTS PARTITION ({spec})")
        return manifest

    def _insert(self, rows: DataFrame) -> None:
        """For a table of another format. The predictions are complete before the table is touched."""
        rows = rows.withColumns({column: F.lit(value) for column, value in self.partition.items()})
        rows = rows.selectExpr(*map(sql.name, self.spark.table(self._quoted).columns))
        if provider_of(self.spark, self._quoted) in _TRANSACTIONAL:
            ours = [F.col(sql.name(column)) == value for column, value in self.partition.items()]
            rows.writeTo(self._quoted).overwrite(reduce(lambda both, next: both & next, ours, F.lit(True)))
        else:
            dynamic = {
                "spark.sql.sources.partitionOverwriteMode": "dynamic",
                "hive.exec.dynamic.partition.mode": "nonstrict",
            }
            with session.settings(self.spark, dynamic):
                rows.write.insertInto(self._quoted, overwrite=True)

    @contextmanager
    def _staged(self) -> Iterator[Location]:
        folder = self.scratch / f"staged-{uuid.uuid4().hex[:8]}"
        try:
            yield folder
        finally:
            folder.delete()


def _escaped(text: str) -> str:
    return _ESCAPED_IN_PATHS.sub(lambda match: f"%{ord(match[0]):02X}", text)
