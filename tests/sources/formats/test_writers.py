"""A folder gives the rows that whatever wrote it would read back, or is refused with the way to read it."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile
import zlib
from datetime import date

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources import formats
from tests.sources.formats.support import by_file, listed, local_rows

TEXT = b"id,site\n1,a\n2,b\n"


def names(path):
    return [file.location.name for file in listed(path)[1]]


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("_delta_log/00000000000000000000.json", 'a Delta table.*format = "delta"'),
        ("metadata/00001-ab.metadata.json", 'an Iceberg table.*format = "iceberg"'),
        (".hoodie/hoodie.properties", "a Hudi table.*input.table"),
        ("schema/schema-0", "a Paimon table"),
    ],
)
@pytest.mark.parametrize("path", ["", "clicks", "clicks/data/dt=1", "*/**/*.parquet", "clicks/data/dt=1/a.parquet"])
def test_a_table_is_refused_from_above_and_from_within(write, tmp_path, log, message, path):
    write(f"clicks/{log}", "{}"), write("clicks/data/dt=1/a.parquet", "x")
    with pytest.raises(DataError, match=f"/clicks is {message}"):
        listed(tmp_path / path)


def test_what_only_resembles_a_table_is_read(write, tmp_path):
    write("metadata/notes.metadata.json", "{}"), write("base_20240501/a.parquet", "x")
    write("t/_delta_log/0.json", "{}"), write("t/export/b.csv", "x")
    assert names(tmp_path / "base_20240501") + names(tmp_path / "t/export") == ["a.parquet", "b.csv"]
    with pytest.raises(DataError, match="acid is a transactional Hive table"):
        listed(write("acid/delta_0000001_0000001_0000/bucket_00000", "x").parents[1])


def test_a_stream_is_read_as_its_log_says(read, write, spark, tmp_path):
    for number in range(3):
        write(f"in/{number}.txt", f"{number}\n")
    stream = spark.readStream.option("maxFilesPerTrigger", 1).text(str(tmp_path / "in")).writeStream
    sink = tmp_path / "the sink"
    spark.conf.set("spark.sql.streaming.fileSink.log.compactInterval", "2")
    try:
        query = stream.trigger(availableNow=True).start(str(sink), "parquet", checkpointLocation=str(tmp_path / "c"))
        query.awaitTermination()
    finally:
        spark.conf.unset("spark.sql.streaming.fileSink.log.compactInterval")
    parts = sorted(sink.glob("*.parquet"))
    write("the sink/part-00000-of-a-failed-batch.parquet", parts[0].read_bytes())
    (sink / "_spark_metadata/0").unlink()
    assert names(sink) == names(sink / "*.parquet") == [part.name for part in parts]
    assert sorted(local_rows(read(sink))) == [("0",), ("1",), ("2",)]
    parts[0].unlink()
    with pytest.raises(DataError, match=f"lists {parts[0].name}, which is gone"):
        listed(sink)


def test_databricks_commits_decide_which_parts_count(write, tmp_path):
    old, new, unfinished = (write(f"part-0-tid-{id}-ab.csv", TEXT).name for id in (1, 2, 3))
    write("_committed_1", json.dumps({"added": [old], "removed": []}))
    write("_committed_2", json.dumps({"added": [new], "removed": [old]}))
    write("_started_2", ""), write("_started_3", "")
    assert names(tmp_path) == names(tmp_path / "*.csv") == [new] != [unfinished]


def test_side_files_are_passed_over(write, tmp_path):
    query = "0f8fad5b-d9cb-469f-a165-70867728950e"
    data = [f"{query}.csv", "0.part", "cargo_manifest", "ship-manifest.csv"]
    others = [f"{query}.csv.metadata", f"{query}-manifest.csv", "__MACOSX/._a.csv", "a.csv.md5", "a.csv~", "README.md"]
    for name in [*data, *others, "Thumbs.db", "~$a.csv"]:
        write(name, TEXT)
    write("clicks_manifest", '{\n  "entries": [{"url": "s3://b/0.part"}]}')
    assert names(tmp_path) == sorted(data)


@pytest.mark.parametrize("extension", ["parquet", "json"])
def test_partition_values_are_as_their_writers_mean_them(read, write, tmp_path, extension):
    folders = {
        "n=-3/day=2024-05-01/city=a%2Fb%3A+c": (-3, date(2024, 5, 1), "a/b:+c"),
        "n=0/day=__HIVE_DEFAULT_PARTITION__/city=Z%C3%BCrich": (0, None, "Zürich"),
        "n=1/day=2024-05-02/city=": (1, date(2024, 5, 2), None),
        "n=2/day=2024-05-03/city=東京/HIVE_UNION_SUBDIR_1": (2, date(2024, 5, 3), "東京"),
        "n=4": (4, None, None),
    }
    for number, folder in enumerate(folders):
        path = write(f"{folder}/{number}.{extension}", '{"x": 1}')
        if extension == "parquet":
            pq.write_table(pa.table({"x": [1]}), path)
            write(f"{folder}/000000_0", "")
    expected = {f"{number}.{extension}": [(1, *values)] for number, values in enumerate(folders.values())}
    assert by_file(read(tmp_path)) == expected


@pytest.mark.parametrize("delimiter", ["\x01", "\t"])
def test_hive_text_has_no_quoting_and_its_own_null(write, delimiter):
    rows = [[str(number), r"\N", "x"] for number in range(30_000)]
    rows[100][1], rows[140][1], rows[-2][2], rows[-1] = '"best deals', 'tv 55"', '"open', [r"\N"] * 3
    source, _ = listed(write("000000_0", "".join(delimiter.join(row) + "\n" for row in rows)))
    assert local_rows(source) == [tuple(None if text == r"\N" else text for text in row) for row in rows]


def test_text_is_unpacked_as_spark_packs_it(read, spark, write, tmp_path):
    lines = spark.range(0, 3, 1, 1).selectExpr("concat(id, ',', repeat('ab', id * 200000 + 1))")  # several chunks
    expected = [(str(number), "ab" * (number * 200_000 + 1)) for number in range(3)]
    for codec in ("snappy", "lz4"):
        lines.write.text(str(tmp_path / codec), compression=codec)
        assert local_rows(read(tmp_path / codec)) == expected
        [part] = (tmp_path / codec).glob("part-*")
        with pytest.raises(DataError, match="cut short"):
            local_rows(read(write(f"cut.csv.{codec}", part.read_bytes()[:-5])))
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "deflate": zlib.compress}
    for suffix, pack in (packers | {"zst": lambda text: pa.compress(text, "zstd", asbytes=True)}).items():
        assert local_rows(read(write(f"a.{suffix}", pack(TEXT)))) == [("1", "a"), ("2", "b")]
    assert by_file(read(write("a.json.bz2", bz2.compress(b'{"x": 1}')))) == {"a.json.bz2": [(1,)]}


def archive(kind):
    packed = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(packed, "w") as file:
            file.writestr("a.csv", TEXT)
    else:
        with tarfile.open(fileobj=packed, mode="w:gz") as file:
            file.addfile(tarfile.TarInfo("a.csv"))
    return packed.getvalue()


REFUSED = {
    "a.csv.zip": (archive("zip"), "a zip archive"),
    "a.csv.tar.gz": (archive("tar"), "a tar archive"),
    "a.csv.xz": (lzma.compress(TEXT), "compressed with xz"),
    "a.csv.lz4": (pa.compress(TEXT, "lz4", asbytes=True), "lz4's frame format"),
    "a.csv": (bz2.compress(TEXT), r"ends in \.bz2"),
    "a.avro": (b"Obj\x01\x04\x16avro.schema\x02", "Avro"),
    "a.vw": ("1 |u user_3 age:40 |a s1 pos:0.25\n-1 2.0 'tag|u user_4\n", "Vowpal Wabbit"),
    "a.txt": ("1 | price:.23 sqft:.25\n0 | price:.18\n", "Vowpal Wabbit"),
    "a.ffm": ("1 0:3:1 1:7:0.5\n", "LIBFFM"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_read_is_named_at_the_first_try(write, name):
    content, message = REFUSED[name]
    with pytest.raises(DataError, match=message):
        local_rows(Source(path=str(write(name, content))))


@pytest.mark.parametrize("text", ["1|New York|a\n0|Oslo|b\n", "1 | New York | a\n0 | Oslo | b\n", "1 2|a b\nx|c d\n"])
def test_text_with_pipes_is_not_taken_for_vowpal_wabbit(write, text):
    assert formats.format_of(*listed(write("a.txt", text))) == "csv"


def test_the_index_that_pandas_saved_is_known(read, write, tmp_path):
    table = pd.DataFrame({"site": list("abc"), "click": [0, 1, 0]})
    table.to_parquet(tmp_path / "counted.parquet")
    table.iloc[[2, 0, 1]].to_parquet(tmp_path / "drawn.parquet")
    once = write("once.csv", table.to_csv())
    write("twice.csv", pd.read_csv(once).to_csv())
    assert {path.name: read(path).index_columns for path in tmp_path.iterdir()} == {
        "counted.parquet": (),
        "drawn.parquet": ("__index_level_0__",),
        "once.csv": ("c1",),
        "twice.csv": ("c1", "Unnamed: 0"),
    }
    assert not read(once).omits_nulls
    assert read(write("a.json", '{"x": 1}')).omits_nulls
