"""Runs transforms on a batch in memory. Spark's tasks and `predict` share this code, so they cannot disagree."""
