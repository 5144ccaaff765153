"""Where predictions are written: a folder, or a table's partition. Neither is touched until they are complete."""

import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StringType, StructType

from sparkwide.errors import JobError
from sparkwide.sources.versions import describe
from sparkwide.spark import session, sql
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.storage.publishing import publishing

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
        partition, details = self._as_registered(), describe(self.spark, self._quoted)
        if details.get("Provider", "").lower() == "parquet" and "Num Buckets" not in details:
            manifest = self._swap_in(_location(details), partition, schema, write)
        else:
            with self._staged() as folder:
                manifest = write(folder)
                self._insert(partition, self.spark.read.schema(schema).parquet(folder.for_spark_reader))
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

    def _as_registered(self) -> dict[str, str]:
        """The partition as the table spells it: "07" in an integer column is "7"."""
        fields = {field.name.lower(): field for field in self.spark.table(self._quoted).schema}
        partition = {}
        for column, text in self.partition.items():
            field, value = fields[column.lower()], text
            if not isinstance(field.dataType, StringType):
                kind = field.dataType.simpleString()
                value = self.spark.sql(f"SELECT string(try_cast({sql.literal(text)} AS {kind}))").collect()[0][0]
                if value is None:
                    raise JobError(
                        f"score.partition has {text!r} for {column}, which is {kind} in {self.name}. Give such a value."
                    )
            partition[field.name] = value
        return partition

    def _swap_in(
        self, root: Location, partition: Mapping[str, str], schema: StructType, write: Write
    ) -> PredictionsManifest:
        """Spark's own overwrite deletes first and writes second, so a failure would lose the earlier rows."""
        registered = self._location_of(partition) if partition else root
        if registered:
            return Folder(registered, {}).publish(schema, write)
        folder = Folder(root, partition)
        manifest = folder.publish(schema, write)
        place = sql.literal(folder.target.for_spark)
        self.spark.sql(f"ALTER TABLE {self._quoted} ADD IF NOT EXISTS {_clause(partition)} LOCATION {place}")
        return manifest

    def _location_of(self, partition: Mapping[str, str]) -> Location | None:
        with sql.blaming("score.table"):
            try:
                return _location(describe(self.spark, self._quoted, _clause(partition)))
            except AnalysisException as error:
                if "[PARTITIONS_NOT_FOUND]" in str(error):
                    return None
                raise

    def _insert(self, partition: Mapping[str, str], rows: DataFrame) -> None:
        """For any other table. A dynamic overwrite would keep the earlier rows when there are no new ones."""
        columns = ", ".join(sql.name(name) for name in self.spark.table(self._quoted).columns if name not in partition)
        view = f"sparkwide_{uuid.uuid4().hex}"
        rows.createTempView(view)
        try:
            with session.settings(self.spark, {"spark.sql.sources.partitionOverwriteMode": "static"}):
                self.spark.sql(f"INSERT OVERWRITE {self._quoted} {_clause(partition)} SELECT {columns} FROM {view}")
        finally:
            self.spark.catalog.dropTempView(view)

    @contextmanager
    def _staged(self) -> Iterator[Location]:
        folder = self.scratch / f"staged-{uuid.uuid4().hex[:8]}"
        try:
            yield folder
        finally:
            folder.delete()


def _clause(partition: Mapping[str, str]) -> str:
    values = ", ".join(f"{sql.name(column)} = {sql.literal(value)}" for column, value in partition.items())
    return f"PARTITION ({values})" if partition else ""


def _location(details: Mapping[str, str]) -> Location:
    """A folder's name may hold `%`, so it is decoded only if Spark has evidently encoded it."""
    text = details["Location"].removeprefix("file:")
    plain, decoded = Location.of(text), Location.of(unquote(text))
    return decoded if decoded != plain and not plain.exists() and decoded.exists() else plain


def _escaped(text: str) -> str:
    return _ESCAPED_IN_PATHS.sub(lambda match: f"%{ord(match[0]):02X}", text)
