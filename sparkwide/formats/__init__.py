"""Reads files of every supported format into Spark, and writes the formats of other trainers."""

from sparkwide.formats.detection import format_of, list_files
from sparkwide.formats.reading import SETTINGS, place_of, read
from sparkwide.formats.rows import FILE, PROBLEM, Rows, file_named

__all__ = ["FILE", "PROBLEM", "SETTINGS", "Rows", "file_named", "format_of", "list_files", "place_of", "read"]
