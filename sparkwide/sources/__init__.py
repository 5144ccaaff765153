"""Reads rows from files, tables and queries, and runs the job's SQL on them."""
