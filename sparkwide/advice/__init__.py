"""Proposes a job for data, and checks a job against it. Only `sampling` and `rehearsal` run Spark."""
