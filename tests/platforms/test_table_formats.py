"""Delta and Iceberg, as source and as sink. These run on an older Spark, which `make` puts in front."""

from concurrent.futures import ThreadPoolExecutor

import pyspark
import pytest

import sparkwide
from sparkwide import DataError, JobError
from sparkwide.config import Source
from sparkwide.inference.scoring.stage import score
from sparkwide.sources import catalog
from sparkwide.sources.source import open_source
from sparkwide.spark import session
from tests.platforms.conftest import JARS, ROWS, SMALL, agree, job_with
from tests.running import changed

pytestmark = pytest.mark.parametrize("format", ["delta", "iceberg"])
DATABASE = {"delta": "logs", "iceberg": "lake.logs"}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    folder, jars = tmp_path_factory.mktemp("warehouse"), JARS / ("spark" + "".join(pyspark.__version__.split(".")[:2]))
    names = ("delta-*", "iceberg-*", "unitycatalog-*")  # Spark brings what these depend on
    settings = {
        "spark.driver.extraClassPath": ":".join(str(jar) for name in names for jar in jars.glob(name)),
        "spark.sql.warehouse.dir": str(folder),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": str(folder / "lake"),
    }
    spark = session.start(SMALL | settings, folder / "spark.log", small=True)
    spark.sql("CREATE DATABASE logs")
    yield spark
    spark.stop()


def opened(spark, **keys):
    return open_source(spark, Source(**keys), (), {})


def newest(spark, name, format):
    if format == "delta":
        return spark.sql(f"DESCRIBE HISTORY {name}").first()["version"]
    return spark.table(f"{name}.refs").first()["snapshot_id"]


def commits(spark, name, format):
    return spark.sql(f"DESCRIBE HISTORY {name}" if format == "delta" else f"SELECT * FROM {name}.snapshots").count()


def test_as_source_and_sink(spark, format, in_local_mode, tmp_path):
    name, sink = f"{DATABASE[format]}.clicks", f"{DATABASE[format]}.scores"
    properties = {
        "delta": "'delta.enableDeletionVectors' = 'true', 'delta.columnMapping.mode' = 'name'",
        "iceberg": "'write.delete.mode' = 'merge-on-read'",
    }
    spark.sql(
        f"CREATE TABLE {name} USING {format} TBLPROPERTIES ({properties[format]}) AS SELECT /*+ REPARTITION(1) */ "
        f"id * sign AS id, click, site, item, price AS cost FROM parquet.`{in_local_mode.path}`, VALUES 1, -1 t(sign)"
    )
    before = newest(spark, name, format)
    spark.sql(f"DELETE FROM {name} WHERE id < 0")
    not_renamed = opened(spark, table=name).version
    spark.sql(f"ALTER TABLE {name} RENAME COLUMN cost TO price")

    folder = spark.sql(f"DESCRIBE EXTENDED {name}").where("col_name = 'Location'").first()[1]
    assert opened(spark, table=name).version == opened(spark, path=folder, format=format).version != not_renamed
    for origin in ({"table": name}, {"path": folder, "format": format}):
        now, then = (opened(spark, **origin, version=version) for version in (None, before))
        assert (now.rows.frame.count(), now.columns[-1]) == (len(ROWS), "price")
        assert (then.rows.frame.count(), then.columns[-1]) == (2 * len(ROWS), "cost")
    with pytest.raises(DataError, match=f'format = "{format}"'):
        opened(spark, path=folder)

    target = {"table": sink, "format": format, "partition": {"dt": "1"}}
    job = sparkwide.Job.of(**job_with(workdir=str(tmp_path), input={"table": name}, score=target))
    sparkwide.run(job, spark=spark)
    agree(spark.table(sink).toPandas(), in_local_mode.predictions)
    assert {row.tableName for row in spark.sql(f"SHOW TABLES IN {DATABASE[format]}").collect()} == {"clicks", "scores"}

    score(spark, changed(job, score__partition={"dt": "2"}))
    old, earlier, seen = len(in_local_mode.predictions), commits(spark, sink, format), set()
    with ThreadPoolExecutor(1) as thread:
        replacing = thread.submit(score, spark, changed(job, score__input={"path": folder, "format": format}))
        while not seen or not replacing.done():
            seen.add(spark.table(sink).where("dt = '1'").count())
        replacing.result()
    assert seen <= {old, len(ROWS)}
    assert dict(spark.table(sink).groupBy("dt").count().collect()) == {"1": len(ROWS), "2": old}
    assert commits(spark, sink, format) == earlier + 1


def test_a_version_is_honoured_or_refused_and_the_newest_is_held(spark, format):
    name = f"{DATABASE[format]}.growing"
    spark.sql(f"CREATE TABLE {name} USING {format} AS SELECT 1 AS x")
    first, folder = newest(spark, name, format), catalog.describe(spark, name)["Location"]
    origins = ({"table": name}, {"path": folder, "format": format})
    held = [opened(spark, **origin) for origin in origins]
    spark.sql(f"INSERT INTO {name} VALUES 2")
    asked = [opened(spark, **origin, version=first) for origin in origins]
    assert [source.rows.frame.count() for source in (*held, *asked)] == [1] * 4
    for origin in origins:
        with pytest.raises(JobError, match=r"input\.version"):
            opened(spark, **origin, version=12345)
    spark.sql(f"DROP TABLE {name} PURGE")


def test_a_table_that_is_made_again_has_changed(spark, format):
    name, versions = f"{DATABASE[format]}.again", []
    for value in (1, 2):
        spark.sql(f"CREATE TABLE {name} USING {format} AS SELECT {value} AS x")
        versions += [opened(spark, table=name).version for _ in range(2)]
        with pytest.raises(JobError, match=r"input\.table"):
            opened(spark, table=name, version=12345)
        spark.sql(f"DROP TABLE {name} PURGE")
    assert versions[0] == versions[1] != versions[2] == versions[3]
