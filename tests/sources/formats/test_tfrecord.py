import gzip
import random
import subprocess
import sys

import pytest
import tensorflow as tf

from sparkwide.errors import DataError
from sparkwide.sources import formats
from sparkwide.sources.formats.tfrecord import columns, framing
from sparkwide.storage.location import Location
from tests.sources.formats.support import by_file, listed, mutated

BIG = 9223372036854775707
KINDS = {int: "int64_list", float: "float_list", bytes: "bytes_list"}


def example(**features):
    lists = {name: {KINDS[type(values[0]) if values else int]: {"value": values}} for name, values in features.items()}
    typed = {name: tf.train.Feature(**values) for name, values in lists.items()}
    return tf.train.Example(features={"feature": typed}).SerializeToString()


def store(path, records, compression=""):
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def values_of(record):
    features = tf.train.Example.FromString(record).features.feature
    return {name: list(getattr(value, value.WhichOneof("kind")).value) for name, value in features.items()}


def test_we_read_what_tensorflow_writes(read, tmp_path):
    first = [example(bag=[1], ids=[3], mixed=[3], user=[BIG]), example(ids=[], text=["é".encode()]), b"\xff"]
    store(tmp_path / "day=1" / "a é", first)
    store(tmp_path / "day=2" / "b", [example(bag=[1, 2], mixed=[3.0], text=[b"\xff"])], "GZIP")
    rows = read(tmp_path)
    assert rows.frame.columns[:-2] == ["bag", "ids", "mixed", "text", "user", "day"]
    assert by_file(rows) == {
        "a é": [([1], [3], "3", None, BIG, 1), (None, [], None, "é", None, 1), "is not a tf.train.Example"],
        "b": [([1, 2], None, "3", "\\xff", None, 2)],
    }


def test_public_files_agree_with_tensorflow(read, data):
    path = data / "formats" / "criteo_sample.tr.tfrecords"
    expected = [values_of(record) for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator()]
    found = read(path).frame.drop(formats.FILE, formats.PROBLEM).collect()
    assert len(found) == len(expected) > 0
    for row, stored in zip(found, expected, strict=True):
        assert {name: [value] for name, value in row.asDict().items() if value is not None} == stored


def test_large_files_are_surveyed_and_checked_on_executors(read, tmp_path):
    store(tmp_path / "a.tfrecord", [example(text=[b"x" * (5 << 20)], late=[1])])
    damaged = store(tmp_path / "b.tfrecord", [example(late=[1, 2])])
    frame = read(tmp_path).frame
    assert frame.dtypes[:2] == [("late", "array<bigint>"), ("text", "string")]
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
    with pytest.raises(Exception, match=r"DataError: .*b\.tfrecord has a bad checksum at record 1"):
        frame.count()


def test_tensorflow_reads_what_we_write(spark, write, tmp_path):
    write("out/.part-00000.tfrecord.draft", "left by a killed attempt")
    frame = spark.range(0, 3, 1, 4).selectExpr(
        "float(id) AS label",
        f"slice(array(1, {BIG}), 1, int(id)) AS ids",
        "array_repeat(0.5F, int(id)) AS `values`",
    )
    formats.write_tfrecord(frame, Location.of(tmp_path / "out"))
    paths = sorted(map(str, (tmp_path / "out").iterdir()))
    assert len(paths) == 3
    assert [values_of(record) for record in tf.data.TFRecordDataset(paths).as_numpy_iterator()] == [
        {"label": [0], "ids": [], "values": []},
        {"label": [1], "ids": [1], "values": [0.5]},
        {"label": [2], "ids": [1, BIG], "values": [0.5, 0.5]},
    ]


def test_every_cut_and_every_flipped_bit_is_an_error(write, tmp_path):
    whole = store(tmp_path / "a", [example(label=[1.0]), example(label=[0.0])]).read_bytes()
    packed = gzip.compress(whole)
    cuts = [whole[:size] for size in range(1, len(whole)) if size != len(whole) // 2]
    flips = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for content in [*cuts, *flips, *(packed[:size] for size in range(1, len(packed)))]:
        _, [file] = listed(write("b.tfrecord", content))
        with pytest.raises(DataError, match=r"b\.tfrecord (is cut short|has a bad checksum|cannot be read)"):
            list(framing.records(file))


def test_a_file_that_shrinks_between_records_is_an_error(tmp_path):
    _, [file] = listed(store(tmp_path / "a", [example(label=[1.0])] * 2))
    store(tmp_path / "a", [example(label=[1.0])])
    with pytest.raises(DataError, match="changed while the job ran"):
        list(framing.records(file))


def test_fuzz_each_record_gives_a_row():
    chance, seed = random.Random(0), example(label=[1.0], ids=[1, BIG], text=[b"abc"])
    records = [mutated(seed, chance, range(32)) for _ in range(1500)]
    [batch] = columns.batches(records, columns.schema_of(columns.shapes_in(records)))
    assert len(batch) == len(records)
    assert 0 < batch[formats.PROBLEM].null_count < len(records)


def test_the_package_does_not_import_tensorflow():
    check = "import sys, sparkwide.sources.formats; assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
