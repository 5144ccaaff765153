"""An Airflow DAG that learns from each day's flights, and predicts the next day's. See docs/airflow.md."""

from datetime import UTC, datetime
from pathlib import Path

from sparkwide.airflow import daily_dag

dag = daily_dag(
    Path(__file__).parents[1] / "conf" / "flights-daily.toml",
    dag_id="flights_daily",
    start_date=datetime(2013, 10, 14, tzinfo=UTC),
    end_date=datetime(2013, 12, 30, tzinfo=UTC),
    wait_for="${flights}",
    offsets={"tomorrow": 1},
    variables={"flights": "work/flights/flights.csv"},
    # For stages of a thousand rows, which end before the JVM's optimizing compiler pays off.
    spark={
        "spark.sql.shuffle.partitions": 1,
        "spark.driver.extraJavaOptions": (
            "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC -Xmn256m"
        ),
        "spark.ui.enabled": "false",
    },
)
