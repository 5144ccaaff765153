"""Daily retraining under Airflow 3. Of sparkwide's own dependencies, this needs only pydantic."""

from sparkwide.airflow.factory import daily_dag

__all__ = ["daily_dag"]
