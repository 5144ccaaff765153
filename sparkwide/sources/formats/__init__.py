"""Reads files of every supported format into Spark, and writes the formats of other trainers."""

from sparkwide.sources.formats.detection import format_of, list_files
from sparkwide.sources.formats.hugectr import write_hugectr
from sparkwide.sources.formats.libsvm import write_libsvm
from sparkwide.sources.formats.reading import SETTINGS, place_of, read
from sparkwide.sources.formats.rows import FILE, PROBLEM, RAW, Rows, fault_of, file_named
from sparkwide.sources.formats.tfrecord import write_tfrecord

__all__ = [
    "FILE",
    "PROBLEM",
    "RAW",
    "SETTINGS",
    "Rows",
    "fault_of",
    "file_named",
    "format_of",
    "list_files",
    "place_of",
    "read",
    "write_hugectr",
    "write_libsvm",
    "write_tfrecord",
]
