"""Tables as sinks and as sources, with a few rows and no model."""

import uuid

import pytest

from sparkwide import Job, JobError
from sparkwide.config import Source
from sparkwide.inference.scoring.sinks import PredictionsManifest, Table
from sparkwide.outputs import check_table
from sparkwide.sources import versions
from sparkwide.sources.source import open_source, settings_for_a_table
from sparkwide.spark import session, sql
from sparkwide.storage.location import Location
from tests.running import changed

each_format = pytest.mark.parametrize("kind", ["parquet", "orc"])


@pytest.fixture
def table(spark):
    name = f"t{uuid.uuid4().hex}"
    yield name
    spark.sql(f"DROP TABLE IF EXISTS {name}")


@pytest.fixture
def publish(spark, table, tmp_path):
    """Writes the ids below `count`, and gives all that the table then holds."""

    def publish_ids(count, **partition):
        rows = spark.range(0, count, 1, 1)

        def write(folder):
            rows.write.mode("append").parquet(folder.for_spark)
            return PredictionsManifest(fingerprint="f", model_id="m", rows=count, rejected=0, unknown={}, drift={})

        sink = Table(spark, table, partition, Location.of(tmp_path / "scratch"))
        sink.check(rows.schema)
        sink.publish(rows.schema, write)
        return sorted(map(tuple, spark.table(table).collect()))

    return publish_ids


def test_a_partition_column_may_have_capitals(publish):
    assert publish(2, Location="x") == [(0, "x"), (1, "x")]
    assert publish(1, LOCATION="x") == [(0, "x")]


@each_format
def test_a_partition_value_takes_the_type_of_its_column(spark, table, publish, kind):
    spark.sql(f"CREATE TABLE {table} (id BIGINT, hour INT) USING {kind} PARTITIONED BY (hour)")
    assert publish(2, hour="07") == [(0, 7), (1, 7)]
    assert publish(1, hour="7") == [(0, 7)]
    with pytest.raises(JobError, match="'noon' for hour, which is int"):
        publish(1, hour="noon")


@each_format
def test_a_partition_with_its_own_location_is_replaced_there(spark, table, publish, tmp_path, kind):
    elsewhere = str(tmp_path / "else where%20")
    spark.range(5, 8, 1, 1).write.format(kind).save(elsewhere)
    spark.sql(f"CREATE TABLE {table} (id BIGINT, dt STRING) USING {kind} PARTITIONED BY (dt)")
    spark.sql(f"ALTER TABLE {table} ADD PARTITION (dt = 'x') LOCATION {sql.literal(elsewhere)}")
    assert publish(1, dt="x") == [(0, "x")]
    assert spark.read.format(kind).load(elsewhere).collect() == [(0,)]


@each_format
def test_no_rows_empty_their_own_partition_whatever_its_name(spark, table, publish, kind):
    odd = "it's a/b 100%25 {x} ${y}"
    spark.sql(f"CREATE TABLE {table} (id BIGINT, dt STRING) USING {kind} PARTITIONED BY (dt)")
    with session.settings(spark, {"spark.sql.sources.partitionOverwriteMode": "dynamic"}):
        publish(1, dt="other")
        assert publish(1, dt=odd) == [(0, odd), (0, "other")]
        assert publish(0, dt=odd) == [(0, "other")]


@pytest.mark.parametrize("layout", ["parquet", "orc", "parquet CLUSTERED BY (id) INTO 2 BUCKETS"])
@pytest.mark.slow
def test_a_table_without_partitions_is_replaced(spark, table, publish, tmp_path, layout):
    spark.sql(f"CREATE TABLE {table} (id BIGINT) USING {layout} LOCATION {sql.literal(str(tmp_path / 'a b%20'))}")
    assert publish(2) == [(0,), (1,)]
    assert spark.table(table).where("id = 1").count() == 1
    assert publish(0) == []


@pytest.mark.parametrize("query", ["SELECT * FROM {}", "SELECT (SELECT max(id) FROM {}) FROM parquet.`{}`"])
def test_a_query_has_a_new_version_when_a_table_in_it_is_restated(spark, table, publish, tmp_path, query):
    def version():
        return versions.of_query(spark.sql(query.format(table, tmp_path / "other")))

    spark.range(0, 1, 1, 1).write.parquet(str(tmp_path / "other"))
    publish(2, dt="x")
    first = version()
    assert first is not None
    assert version() == first
    publish(1, dt="x")
    assert version() not in (first, None)


def test_a_query_has_no_version_unless_it_reads_only_plain_files(spark, table, publish):
    publish(1)
    for query in ("SELECT * FROM {}, range(2)", "SELECT (SELECT max(id) FROM range(2)) FROM {}"):
        assert versions.of_query(spark.sql(query.format(table))) is None


@each_format
@pytest.mark.parametrize("name", ["notes.txt", ".env", "_archive/old.parquet"])
def test_a_file_in_a_partition_that_is_none_of_its_rows_stays(spark, table, publish, tmp_path, kind, name):
    place = sql.literal(str(tmp_path / "t"))
    spark.sql(f"CREATE TABLE {table} (id BIGINT, dt STRING) USING {kind} PARTITIONED BY (dt) LOCATION {place}")
    spark.sql(f"ALTER TABLE {table} ADD PARTITION (dt = 'x')")
    for day in "xy":  # the table has the one, and does not know of the other
        (file := Location.of(tmp_path / f"t/dt={day}" / name)).write_bytes(b"mine")
        with pytest.raises(JobError, match=f"holds '{name}'"):
            publish(1, dt=day)
        assert file.read_bytes() == b"mine"


@pytest.mark.slow
def test_only_the_partitions_that_where_selects_are_listed_and_versioned(spark, table):
    spark.sql(f"CREATE TABLE {table} (id BIGINT, dt INT) USING parquet PARTITIONED BY (dt)")
    spark.sql(f"INSERT INTO {table} SELECT /*+ COALESCE(1) */ id, id FROM range(1000)")

    def version():
        source = Source(table=table, where="dt BETWEEN 3 AND 5 AND twice > 0")
        return open_source(spark, source, (), {"twice": "2 * id", "other": "absent + 1"}).version

    before = version()
    assert before["count"] == 3
    spark.sql(f"INSERT INTO {table} VALUES (1000, 1000), (1001, 2)")
    assert version() == before
    spark.sql(f"INSERT INTO {table} VALUES (1002, 4)")
    assert version() != before


@pytest.mark.parametrize(("length", "is_limited"), [(10, False), (50_000, True)])
def test_batches_of_long_rows_keep_sparks_limit_on_bytes(spark, length, is_limited):
    rows = spark.range(200).selectExpr("id", f"repeat('x', {length}) AS payload")
    assert ("spark.sql.execution.arrow.maxBytesPerBatch" not in settings_for_a_table(rows)) == is_limited


def test_a_format_that_the_catalog_lacks_is_refused_before_any_work(spark, table, tmp_path):
    job = Job.of(workdir=str(tmp_path), label={"column": "y"}, features=[{"columns": ["x"]}], score={"table": table})
    before = spark.catalog.listTables()
    check_table(spark, job)
    with pytest.raises(JobError, match=r"cannot create a delta table.*score\.format"):
        check_table(spark, changed(job, score__format="delta"))
    assert spark.catalog.listTables() == before


def test_spark_writes_a_table_whose_store_pyarrow_cannot_open(spark, table, publish, tmp_path):
    store = {"fs.viewfs.mounttable.lake.linkFallback": tmp_path.as_uri(), "fs.viewfs.impl.disable.cache": "true"}
    store |= {"fs.maprfs.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme"}
    store |= {"fs.viewfs.overload.scheme.target.file.impl": "org.apache.hadoop.fs.LocalFileSystem"}
    for key, value in store.items():
        spark._jsc.hadoopConfiguration().set(key, value)
    spark.sql(
        f"CREATE TABLE {table} (id BIGINT, dt STRING) USING parquet PARTITIONED BY (dt) LOCATION 'maprfs://lake/t'"
    )
    assert not Location.of("maprfs://lake/t").is_reachable
    assert [publish(2, dt="a"), publish(1, dt="a")] == [[(0, "a"), (1, "a")], [(0, "a")]]
    assert len(list(tmp_path.glob("t/dt=a/*.parquet"))) == 1
