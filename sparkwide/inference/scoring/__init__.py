"""Scores rows in Spark, and writes the predictions to a folder or a table."""
