"""Reads files of every supported format into Spark, and writes the formats of other trainers."""

from sparkwide.formats.detection import format_of, list_files
from sparkwide.formats.hugectr import write_hugectr
from sparkwide.formats.libsvm import write_libsvm
from sparkwide.formats.reading import SETTINGS, place_of, read
from sparkwide.formats.rows import FILE, PROBLEM, Rows, file_named
from sparkwide.formats.tfrecord import write_tfrecord

__all__ = [
    "FILE",
    "PROBLEM",
    "SETTINGS",
    "Rows",
    "file_named",
    "format_of",
    "list_files",
    "place_of",
    "read",
    "write_hugectr",
    "write_libsvm",
    "write_tfrecord",
]
