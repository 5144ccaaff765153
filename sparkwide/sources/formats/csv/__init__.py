"""Reads delimited text. The driver detects each file's dialect from its start, and pyarrow parses it in the tasks."""

from sparkwide.sources.formats.csv.survey import read, resembles, row_lines

__all__ = ["read", "resembles", "row_lines"]
