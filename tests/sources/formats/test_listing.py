import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources import formats
from tests.sources.formats.support import listed

TREE = [
    "a.csv",
    "b.csv",
    "[ab].csv",
    "día 1/c.csv",
    "día 1/d.tsv",
    "_SUCCESS",
    ".a.crc",
    "_tmp/e.csv",
    "data.meta.txt",
]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("", ["[ab].csv", "a.csv", "b.csv", "c.csv", "d.tsv"]),
        ("?.csv", ["a.csv", "b.csv"]),
        ("[ab].csv", ["[ab].csv"]),
        ("[ba].csv", ["a.csv", "b.csv"]),
        ("{b,a,z}.csv", ["b.csv", "a.csv"]),
        ("*/*.csv", ["c.csv"]),
        ("**/?.csv", ["a.csv", "b.csv", "c.csv"]),
        ("día*", ["c.csv", "d.tsv"]),
        ("_tmp", ["e.csv"]),
    ],
)
def test_paths_expand_to_data_files(write, tmp_path, path, expected):
    for name in TREE:
        write(name, "x")
    assert [file.location.name for file in listed(tmp_path / path)[1]] == expected


def test_a_file_named_twice_counts_once(write, tmp_path):
    path = write("a b.csv", "x")
    assert len(formats.list_files(Source(path=[path.as_uri(), str(tmp_path)]))) == 1


@pytest.mark.parametrize(("path", "message"), [("*.csv", "No file matches"), ("", "holds no data files")])
def test_a_path_without_files_is_named(write, tmp_path, path, message):
    write("_SUCCESS", "")
    with pytest.raises(DataError, match=message) as error:
        listed(tmp_path / path)
    assert str(tmp_path / path) in str(error.value)


def stored(writer):
    sink = pa.BufferOutputStream()
    writer(pa.table({"a": [1]}), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.TSV", "1 1:1", "csv"),
        ("a.ndjson.gz", "", "json"),
        ("a.libfm", "", "libsvm"),
        ("000000_0", stored(pq.write_table), "parquet"),
        ("000000_0", stored(orc.write_table), "orc"),
        ("000000_0", "1\x01a\n2\x01b\n", "csv"),
        ("a.log", '\ufeff[\n {"a": 1}]', "json"),
        ("a.txt", "# note\n+1 1:1 2:.5\n-1\n", "libsvm"),
        ("a.txt.gz", gzip.compress(b"1\t1:1\t2:1\n"), "libsvm"),
        ("a.txt", "3 4\t1:1 2:1\t0\n", "paddle"),
        ("a.txt", "ORCID\n1\n", "csv"),
        ("a.data", "1,12:30\n0,13:45\n", "csv"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_format_goes_by_extension_and_then_by_content(write, name, content, expected):
    assert formats.format_of(*listed(write(name, content))) == expected


def test_an_unclear_format_names_the_setting(write, tmp_path):
    with pytest.raises(DataError, match=r"input\.format"):
        formats.format_of(*listed(write("photo", b"\x89PNG\r\n\x1a\n\0\0\x81")))
    write("a.csv", "x"), write("b.json", "{}")
    with pytest.raises(DataError, match=r"b\.json and .*a\.csv differ in format"):
        formats.format_of(*listed(tmp_path))
    assert formats.format_of(*listed(tmp_path, format="orc")) == "orc"
