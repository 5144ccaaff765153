"""Proposes a job for a data set, and checks a job against its data. Only `sampling` and `rehearsal` run Spark."""
