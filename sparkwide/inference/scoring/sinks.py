"""Writes predictions to a folder or a table's partition. Neither is touched until the predictions are complete."""

import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import ClassVar
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pydantic import Field
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StringType, StructType

from sparkwide.config import Job
from sparkwide.errors import JobError
from sparkwide.inference.scoring.stand_in import home_of, standing_in
from sparkwide.sources.catalog import describe
from sparkwide.spark import session, sql
from sparkwide.storage import ownership
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.storage.publishing import check_target, publishing
from sparkwide.storage.workdir import Workdir

_ESCAPED_IN_PATHS = re.compile(r"""[\x00-\x1f"#%'*/:=?\\\x7f{\[\]^]""")  # Hive escapes the same characters.
# Only these table formats remove files when they overwrite.
_FILE_PROVIDERS = ("parquet", "orc", "avro", "csv", "json", "hive")
_LEFT_BY_WRITERS = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|(_temporary|\.(spark|hive)-staging[^/]*)/.*"
)


class PredictionsManifest(Manifest):
    FILE: ClassVar[str] = "_manifest.json"  # Parquet readers skip names that start with an underscore.

    fingerprint: str
    model_id: str
    rows: int
    rejected: int
    unknown: dict[str, int]
    """The number of scored values that each feature's vocabulary lacks."""
    drift: dict[str, float]
    """Each feature's population stability index, which compares the scored rows with the training rows."""
    unmatched: dict[str, int] = Field(default_factory=dict)
    """The number of scored rows for which each join found no match."""
    search_recall: float | None = None
    """For retrieval through an index, the share of the exact best items that it found for a sample of the users."""
    target: str = ""
    """The folder, or the table and its partition, that holds the predictions."""


Write = Callable[[Location], PredictionsManifest]
"""A function that writes the predictions into a folder and returns their manifest."""


@dataclass(frozen=True)
class Folder:
    root: Location
    partition: Mapping[str, str]
    replaceable: ownership.Replaceable | None = None

    def __str__(self) -> str:
        return str(self.target)

    @property
    def target(self) -> Location:
        steps = (f"{_escaped(column)}={_escaped(value)}" for column, value in self.partition.items())
        return reduce(Location.__truediv__, steps, self.root)

    def current(self) -> PredictionsManifest | None:
        return PredictionsManifest.find(self.target)

    def check(self, _: StructType | None = None) -> None:
        check_target(self.target, PredictionsManifest.FILE, self.replaceable)

    def publish(self, _: StructType, write: Write) -> PredictionsManifest:
        aside = self.root if self.partition else None
        with publishing(self.target, PredictionsManifest.FILE, aside, self.replaceable) as draft:
            manifest = write(draft)
            manifest.write(draft)
        return manifest


@dataclass(frozen=True)
class Table:
    spark: SparkSession
    name: str
    partition: Mapping[str, str]
    scratch: Location
    format: str = "parquet"

    @classmethod
    def of(cls, spark: SparkSession, job: Job, partition: Mapping[str, str]) -> "Table":
        assert job.score
        assert job.score.table
        # Unity Catalog manages no Parquet tables.
        usual = "delta" if spark.conf.get("spark.sql.sources.default", None) == "delta" else "parquet"
        return cls(spark, job.score.table, partition, Workdir.of(job.workdir).root, job.score.format or usual)

    def __str__(self) -> str:
        return self.name + "".join(f" {column}={value}" for column, value in self.partition.items())

    @property
    def _quoted(self) -> str:
        return sql.table_name(self.name)

    def exists(self) -> bool:
        with sql.blaming("score.table"):
            return self.spark.catalog.tableExists(self._quoted)

    def try_creating(self) -> None:
        """Creates and drops a trial table in the same database, so that a catalog's refusal comes before training."""
        database, dot, _ = self._quoted.rpartition("`.`")
        trial = replace(self, name=f"{database}{dot or '`'}sparkwide_trial_{uuid.uuid4().hex[:8]}`")
        trial._create(StructType().add("prediction", "double"))
        self.spark.sql(f"DROP TABLE {trial._quoted} PURGE")

    def current(self) -> PredictionsManifest | None:
        """Returns None, so that a table is always written again, since others may have deleted rows from it."""
        return None

    def check(self, schema: StructType | None = None) -> None:
        """Refuses a table that cannot take the predictions. Without a `schema`, the columns are not compared."""
        if not self.exists():
            return
        columns = self.spark.catalog.listColumns(self._quoted)
        have = {column.name.lower(): column.dataType for column in columns}
        partitioned = [column.name.lower() for column in columns if column.isPartition]
        if partitioned != [column.lower() for column in self.partition]:
            raise JobError(
                f"score.table {self.name} is partitioned by {partitioned}, but the predictions "
                f"by {list(self.partition)}. Match score.partition to it."
            )
        if schema is not None:
            want = {field.name.lower(): field.dataType.simpleString() for field in schema}
            if have != (want := want | {column: have[column] for column in partitioned}):
                raise JobError(
                    f"score.table {self.name} has the columns {have}, but the predictions have {want}. "
                    "Match the keys to it, or choose another table."
                )
        details = describe(self.spark, self._quoted)
        if details.get("Provider", "").lower() in _FILE_PROVIDERS and _is_reachable(details):
            self._folder(details, self._as_registered()).check()

    def publish(self, schema: StructType, write: Write) -> PredictionsManifest:
        if not self.exists():
            self._create(schema)
        partition, details = self._as_registered(), describe(self.spark, self._quoted)
        provider = details.get("Provider", "").lower()
        if provider in ("parquet", "orc") and "Num Buckets" not in details and _is_reachable(details):
            # Spark's own overwrite deletes first and writes second, so a failure would lose the earlier rows.
            folder = self._folder(details, partition)
            write = partial(self._write_as_orc, schema, write) if provider == "orc" else write
            manifest = self._replace(folder, partition, schema, write)
            if folder.partition:
                place = sql.literal(folder.target.for_spark)
                self.spark.sql(f"ALTER TABLE {self._quoted} ADD IF NOT EXISTS {_clause(partition)} LOCATION {place}")
        else:
            with self._staged() as staged:
                manifest = write(staged)
                self._insert(partition, self.spark.read.schema(schema).parquet(staged.for_spark_reader))
        self.spark.catalog.refreshTable(self._quoted)
        return manifest

    def _replace(
        self, folder: Folder, partition: Mapping[str, str], schema: StructType, write: Write
    ) -> PredictionsManifest:
        def register(place: Location) -> None:
            self.spark.sql(
                f"ALTER TABLE {self._quoted} {_clause(partition)} SET LOCATION {sql.literal(place.for_spark)}"
            )

        def write_and_divert_readers(draft: Location) -> PredictionsManifest:
            manifest = write(draft)
            if not draft.renames_folders:
                diversion.enter_context(standing_in(folder.target, partial(self._location_of, partition), register))
            return manifest

        with ExitStack() as diversion:
            return folder.publish(schema, write_and_divert_readers)

    def _write_as_orc(self, schema: StructType, write: Write, folder: Location) -> PredictionsManifest:
        with self._staged() as staged:
            manifest = write(staged)
            self.spark.read.schema(schema).parquet(staged.for_spark_reader).write.mode("append").orc(folder.for_spark)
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
            try:
                self.spark.sql(
                    f"CREATE TABLE IF NOT EXISTS {self._quoted} ({', '.join(fields)}) USING {self.format} {partitioned}"
                )
            except (PySparkException, Py4JJavaError) as error:
                reason = sql.first_sentence(str(getattr(error, "java_exception", error)))
                raise JobError(
                    f"score.table: Spark cannot create a {self.format} table there. {reason} Check score.format."
                ) from None

    def _as_registered(self) -> dict[str, str]:
        """Returns the partition as the table spells it. For example, "07" in an integer column is "7"."""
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

    def _folder(self, details: Mapping[str, str], partition: Mapping[str, str]) -> Folder:
        """Returns the folder that holds the partition's files.

        A table with the columns of predictions is taken to hold predictions, so its rows may be replaced, whoever wrote
        them.
        """
        if registered := self._location_of(partition):
            home = home_of(registered)
            return Folder(home, {}, partial(_is_part_of_table, home, details["Provider"].lower()))
        return Folder(_location(details), partition)

    def _location_of(self, partition: Mapping[str, str]) -> Location | None:
        with sql.blaming("score.table"):
            try:
                return _location(describe(self.spark, self._quoted, _clause(partition)))
            except AnalysisException as error:
                if "[PARTITIONS_NOT_FOUND]" in str(error):
                    return None
                raise

    def _insert(self, partition: Mapping[str, str], rows: DataFrame) -> None:
        """Overwrites the partition through Spark SQL, for a table whose files sparkwide cannot replace itself.

        The overwrite is static, whatever the session's setting is.
        """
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


def _is_part_of_table(folder: Location, provider: str, file: Location) -> bool:
    name = file.relative_to(folder)
    if _LEFT_BY_WRITERS.fullmatch(name):
        return True
    if re.search("(^|/)[_.]", name):
        return False
    if provider not in ("parquet", "orc") or not file.exists():  # Hadoop's checksum can outlive its file.
        return True
    if file.is_folder():  # This is a link to a folder.
        return False
    with file.open() as source:
        return file.parent == folder and source.read(3) in (b"PAR", b"ORC", b"")


def _clause(partition: Mapping[str, str]) -> str:
    values = ", ".join(f"{sql.name(column)} = {sql.literal(value)}" for column, value in partition.items())
    return f"PARTITION ({values})" if partition else ""


def _location(details: Mapping[str, str]) -> Location:
    """Returns a table's location. A name may hold `%`, so it is decoded only if Spark has evidently encoded it."""
    text = details["Location"].removeprefix("file:")
    plain, decoded = Location.of(text), Location.of(unquote(text))
    return decoded if decoded != plain and not plain.exists() and decoded.exists() else plain


def _is_reachable(details: Mapping[str, str]) -> bool:
    """Returns whether pyarrow can open the table's folder. Only Spark knows what `%` means in a folder yet to come."""
    place = _location(details)
    return place.is_reachable and ("%" not in place.uri or place.exists())


def _escaped(text: str) -> str:
    return _ESCAPED_IN_PATHS.sub(lambda match: f"%{ord(match[0]):02X}", text)
