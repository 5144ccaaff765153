"""Delimited text. The driver judges how each file is written from its start, and Spark parses it."""

from sparkwide.sources.formats.csv.reader import SETTINGS, read
from sparkwide.sources.formats.csv.table import resembles, row_lines

__all__ = ["SETTINGS", "read", "resembles", "row_lines"]
