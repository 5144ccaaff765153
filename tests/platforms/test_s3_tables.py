"""A table on an object store, whose folders cannot be replaced in one step."""

import sys
from pathlib import Path

import pytest

from sparkwide.inference.scoring.sinks import PredictionsManifest, Table
from sparkwide.spark import session, sql
from sparkwide.storage.location import Location
from tests.integration.conftest import ROOT, succeed
from tests.platforms.test_s3 import s3a


def test_readers_see_the_old_rows_or_the_new_even_after_a_failure(bucket, tmp_path):
    # Spark reads its class path when it starts, so this needs a process of its own.
    program = f"from {__name__} import replace_rows; replace_rows({str(bucket)!r}, {str(tmp_path)!r})"
    succeed(sys.executable, "-c", program, cwd=ROOT)


def replace_rows(bucket, folder):
    spark = session.start(s3a() | {"spark.sql.warehouse.dir": folder}, Path(folder, "spark.log"), small=True)
    bucket, move = Location.of(bucket), Location.move_to

    def ids(table):
        spark.catalog.refreshTable(table)
        return sorted(row.id for row in spark.table(table).collect())

    def publish(table, partition, wanted, *, fails=False):
        rows, before = spark.range(wanted.start, wanted.stop, 1, 2), ids(table)

        def write(draft):
            rows.write.mode("append").parquet(draft.for_spark)
            return PredictionsManifest(fingerprint="f", model_id="m", rows=2, rejected=0, unknown={}, drift={})

        def move_while_reading(source, target):
            if target.name.startswith("part-00001"):
                assert ids(table) == before
                if fails:
                    raise OSError("the store is gone")
            move(source, target)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Location, "move_to", move_while_reading)
            Table(spark, table, partition, bucket / "scratch").publish(rows.schema, write)

    for table, columns, partition in (
        ("daily", "(id BIGINT, dt STRING) USING parquet PARTITIONED BY (dt)", {"dt": "a b"}),
        ("whole", "(id BIGINT) USING orc", {}),
    ):
        (bucket / table / "_SUCCESS").write_bytes(b"")
        spark.sql(f"CREATE TABLE {table} {columns} LOCATION {sql.literal(str(bucket / table))}")
        publish(table, partition, range(2))
        with pytest.raises(OSError, match="the store is gone"):
            publish(table, partition, range(2, 4), fails=True)
        assert ids(table) == [0, 1]
        publish(table, partition, range(4, 6))
        assert ids(table) == [4, 5]
    assert not [file for file in bucket.files() if "/_stand-in" in file.location.uri]
    assert spark.read.parquet(str(bucket / "daily")).count() == 2
