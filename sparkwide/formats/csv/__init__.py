"""Delimited text. The driver judges how each file is written from its start, and Spark parses it."""

from sparkwide.formats.csv.reader import SETTINGS, read, row_lines

__all__ = ["SETTINGS", "read", "row_lines"]
