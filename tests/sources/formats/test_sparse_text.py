"""LibSVM and Paddle."""

import math
import random

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from sparkwide.errors import DataError
from sparkwide.sources import formats
from sparkwide.sources.formats import RAW
from sparkwide.storage.location import Location
from tests.sources.formats.support import by_file, mutated, place


def test_libsvm_lines(read, write):
    long = " ".join(f"{number}:1" for number in range(20_000))
    lines = {
        "\ufeff1 qid:7 5:1 0:1 # note": ("1", [5, 0], [1, 1], 7),
        "+1\t3:-.5e1\t 4:2. \r": ("+1", [3, 4], [-5, 2], None),
        "-1": ("-1", [], [], None),
        " 2:inf": (None, [2], [math.inf], None),
        "0 9223372036854775807:1": ("0", [2**63 - 1], [1], None),
        f"0 {long}": ("0", list(range(20_000)), [1] * 20_000, None),
    }
    faults = {
        "0 9223372036854775808:1": 2,
        "1 2:3 4:x 5:1": 6,
        "1 2": 2,
        "yes 1:1": 0,
        "1,0 2:1": 0,
        "1 -2:1": 2,
    }
    path = write("a.libsvm", "\n# comment\n \t\n".join([*lines, *faults]))
    found = by_file(read(path))["a.libsvm"]
    assert found[: len(lines)] == list(lines.values())
    assert found[len(lines) :] == [
        f"is not `label id:value ...` from character {start + 1} on{RAW}{line}" for line, start in faults.items()
    ]
    assert place(path, 2) == "row 3 (line 7)"


def test_libsvm_agrees_with_scikit_learn(read, data):
    found = by_file(read(data / "formats" / "*.txt"))
    for name in ("sample_libsvm_data.txt", "svmlight_classification.txt"):
        matrix, labels = load_svmlight_file(str(data / "formats" / name), zero_based=True)
        expected = [(label, list(row.indices), list(row.data)) for label, row in zip(labels, matrix, strict=True)]
        assert [(float(label), ids, values) for label, ids, values in found[name]] == expected
    assert [isinstance(row, str) for row in found["svmlight_invalid.txt"]] == [True, False, False]
    assert found["svmlight_invalid_order.txt"][0][1] == [5, 2, 15]


def test_scikit_learn_reads_our_libsvm(spark, tmp_path):
    rows = "(1.0, array(1, 10), array(1.0, 1e-5)), (-0.5, array(), array()), (0.0, array(3), array(1e10))"
    frame = spark.sql(f"SELECT float(a) label, b ids, CAST(c AS ARRAY<FLOAT>) `values` FROM VALUES {rows} t(a, b, c)")
    formats.write_libsvm(frame.coalesce(1), Location.of(tmp_path))
    [path] = tmp_path.glob("part-*")
    assert path.read_text().startswith("1 1:1 10:")
    matrix, labels = load_svmlight_file(str(path), zero_based=False)
    assert list(labels) == [1, -0.5, 0]
    assert (list(matrix.indptr), list(matrix.indices)) == ([0, 2, 2, 3], [0, 9, 2])
    np.testing.assert_allclose(matrix.data, [1, 1e-5, 1e10], rtol=1e-6)


def test_paddle(read, write, tmp_path):
    write("data.meta.txt", "dnn_input_dim: 61\r\nlr_input_dim: 10040001\r\n")
    path = write("train.txt", "1 0 60\t5:1 7:0.5\t1\n\n\t\t0\n3\t4:1\n1 x\t2:1\t0\n1 2\n")
    rows = read(tmp_path)
    assert rows.frame.columns[:-2] == ["deep_ids", "wide_ids", "wide_values", "label"]
    assert rows.sizes == {"deep_ids": 61, "wide_ids": 10040001}
    assert by_file(rows)["train.txt"] == [
        ([1, 0, 60], [5, 7], [1, 0.5], "1"),
        ([], [], [], "0"),
        ([3], [4], [1], None),
        f"is not `ids TAB id:value pairs TAB label`{RAW}1 x\t2:1\t0",
        f"is not `ids TAB id:value pairs TAB label`{RAW}1 2",
    ]
    assert place(path, 1, format="paddle") == "row 2 (line 3)"

    write("data.meta.txt", "dnn_input_dim: 61\n")
    with pytest.raises(DataError, match=r"data\.meta\.txt needs a line `lr_input_dim: N`"):
        read(tmp_path, format="paddle")


@pytest.mark.parametrize(("kind", "seed"), [("libsvm", b"-1 qid:3 5:1.5 70:2e3"), ("paddle", b"1 20\t5:1.5 70:2\t1")])
def test_fuzz_each_line_gives_its_pairs_or_a_problem(read, write, kind, seed):
    chance = random.Random(0)
    lines = [mutated(seed, chance, b"0123456789  \t::.e-+x\xff") for _ in range(1500)]
    found = by_file(read(write("a.txt", b"\n".join(lines)), format=kind))["a.txt"]
    sound = [(line, row) for line, row in zip(lines, found, strict=True) if isinstance(row, tuple)]
    assert 100 < len(sound) < 1400
    for line, (_, ids, values, *_) in sound:
        pairs = [token.split(b":") for token in line.split() if b":" in token and b"qid" not in token]
        assert (ids, values) == ([int(id) for id, _ in pairs], [float(value) for _, value in pairs])
