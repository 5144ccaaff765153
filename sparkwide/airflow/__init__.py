"""Retrains a job daily under Airflow 3. Of sparkwide's dependencies, this package needs only pydantic."""

from sparkwide.airflow.factory import daily_dag

__all__ = ["daily_dag"]
