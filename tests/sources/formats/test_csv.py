"""CSV through Spark. Many files go into one folder, since each Spark job costs about a second."""

import csv
import gzip
import io
import random

import pytest

from sparkwide.errors import DataError
from sparkwide.sources import formats
from sparkwide.sources.formats import RAW
from sparkwide.sources.formats.csv import reader
from tests.sources.formats.support import by_file, listed, local_rows, place

PLAIN = 'id,city,price\n007,Zürich,1.5\n10000169349117863715,"",NA\n7,"say ""hi""",-2\n'
ROWS = [("007", "Zürich", "1.5"), ("10000169349117863715", None, None), ("7", 'say "hi"', "-2")]
VARIANTS = {
    "plain.csv": PLAIN,
    "día 1 [a]+%20.csv": PLAIN,
    "tabs.csv": PLAIN.replace(",", "\t"),
    "pipes.csv": PLAIN.replace(",", "|"),
    "hive.csv": PLAIN.replace(",", "\x01"),
    "padded.csv": PLAIN.replace(",", ", "),
    "windows.csv": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "packed.csv.gz": gzip.compress(PLAIN.encode()),
    "blanks.csv": PLAIN.replace("\n", "\n\n \t\n,,\n,,,,\n"),
    "title.csv": "Sales, 2024\n,,\nAll shops,,\n\n" + PLAIN,
    "excel.csv": ("sep=;\n" + PLAIN.replace(",", ";").replace("1.5", "1,5")).encode("utf-8-sig"),
    "unicode.csv": PLAIN.replace(",", "\t").replace("\n", "\r\n \r\n").encode("utf-16"),
    "big end.csv": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "backslash.csv": PLAIN.replace('""hi""', r"\"hi\""),
    "order.csv": 'PRICE,id,city\n1.5,007,Zürich\nNA,10000169349117863715,\n-2,7,"say ""hi"""',
}


def test_every_way_to_save_a_table_gives_the_same_rows(read, write, tmp_path):
    for name, content in (VARIANTS | {"empty.csv": "", "header.csv": "id,city,price\n"}).items():
        write(name, content)
    rows = read(tmp_path, numeric=["price"], missing="NA", decimal=",")
    assert rows.frame.columns == ["id", "city", "price", formats.FILE, formats.PROBLEM]
    assert by_file(rows) == dict.fromkeys(VARIANTS, ROWS)
    assert [tuple(row.values()) for row in rows.sample.to_pylist()] == ROWS * len(VARIANTS)


def test_bad_rows_stay_and_say_what_is_wrong(read, write, tmp_path):
    write("ragged.csv", 'a,b\n1,x\n2\n3,"y,z",4\n,,5\n6,w\n"7,v\n')
    write("spanning.csv", 'a,b\r\n1,"x\r\ny"\r\n2\r\n')
    write("damaged.csv", "a,b\n1,éé\n".encode() + b"2,\xe9\n")
    write("genuine.csv", "a,b\n1,\ufffd\n")
    rows = read(tmp_path, encoding="utf-8")
    assert by_file(rows) == {
        "ragged.csv": [
            ("1", "x"),
            f"has 1 field where the header has 2{RAW}2",
            f'has 3 fields where the header has 2{RAW}3,"y,z",4',
            f"has 3 fields where the header has 2{RAW},,5",
            ("6", "w"),
            "has 1 field where the header has 2 and an unpaired quotation mark "
            f'(see input.multiline and input.quote){RAW}"7,v',
        ],
        "spanning.csv": [("1", "x\ny"), f"has 1 field where the header has 2{RAW}2"],
        "damaged.csv": [("1", "éé"), "has bytes that are not utf-8 (see input.encoding)"],
        "genuine.csv": [("1", "\ufffd")],
    }
    assert rows.frame.where(f"{formats.PROBLEM} IS NOT NULL").count() == 6


def test_a_large_file_is_split_yet_skips_its_title_once_and_keeps_its_order(read, write, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK", 500_000)
    lines = [f"{number % 1000},{'x' * 600}\n".encode() for number in range(8000)]
    path = write("large.csv", b"".join(lines) + b"1,caf\xe9\n")
    rows = read(path, columns=["n", "text"], skip_rows=2, encoding="utf-8")
    assert len(rows.pieces) >= 4
    assert rows.frame.rdd.getNumPartitions() >= 2
    *sound, last = rows.frame.select("n", formats.PROBLEM).coalesce(1).collect()
    assert [tuple(row) for row in sound] == [(str(number % 1000), None) for number in range(2, 8000)]
    assert "not utf-8" in last[formats.PROBLEM]
    assert place(path, len(sound), columns=["n", "text"], skip_rows=2) == "row 7999 (line 8001)"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("spanning", [[], ["k\nl", '\n"\n\n,']])
def test_fuzz_what_python_writes_comes_back_wherever_blocks_end(write, monkeypatch, ending, spanning):
    chance, cells = random.Random(2), ["é", " b ", "c,d", "e|f|g", '"', "1,5", "x;y", "", *spanning]
    for delimiter in ",\t;\x01":
        monkeypatch.setattr(reader, "BLOCK", chance.randint(40, 200))
        rows, text = [[str(number), *chance.choices(cells, k=2)] for number in range(100)], io.StringIO()
        csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows([["n", "p", "q"], *rows])
        source, _ = listed(write("a.csv", text.getvalue()))
        assert local_rows(source) == [tuple(cell or None for cell in row) for row in rows]


def test_bad_rows_keep_their_places_among_many_and_beside_long_ones(write):
    for long in ("x", "x" * 2_000_000):
        lines = [f"{number},{'y' * 50}" if number % 9000 != 8999 else "short" for number in range(30_000)]
        found = local_rows(listed(write("a.csv", "\n\n".join(["n,text", *lines, f"0,{long}"])))[0])
        assert [number for number, row in enumerate(found) if isinstance(row, str)] == [8999, 17999, 26999]
        assert found[-1] == ("0", long)


@pytest.mark.parametrize(("last", "is_bad"), [("Total;7,5", True), ('"Grand total";7,50', True), ("Total;3,5", False)])
def test_a_row_of_sums_is_bad_but_a_shop_named_total_is_not(write, last, is_bad):
    found = local_rows(listed(write("a.csv", f"shop;sales\r\nAral;1\r\nBP;2,5\r\nEsso;4\r\n{last}\r\n"))[0])
    assert ["sums of the rows above" in row for row in found] == [False, False, False, is_bad]


def test_partition_folders_become_columns(read, write, tmp_path):
    write("run=1/dt=2024-05-01/shop=007/a.csv", '\ufeff"1","x\ny"\n')
    write("run=1/dt=2024-05-02/shop=a%2Fb/b.csv", "2,z\n")
    write("run=1/c.csv", "3,w\n")
    rows = read(tmp_path / "run=1", columns=["a.b", "c`d"])
    assert rows.frame.columns[:-2] == rows.sample.column_names == ["a.b", "c`d", "dt", "shop"]
    expected = [("3", "w", None, None), ("1", "x\ny", "2024-05-01", "007"), ("2", "z", "2024-05-02", "a/b")]
    assert by_file(rows) == {name: [row] for name, row in zip(["c.csv", "a.csv", "b.csv"], expected, strict=True)}
    assert [tuple(row.values()) for row in rows.sample.to_pylist()] == expected


def test_only_the_listed_files_are_read(read, write, tmp_path):
    write("a.csv", "x,y\n1,2\n")
    rows = read(tmp_path)
    write("b.csv", "x,y\n3,4\n")
    assert by_file(rows) == {"a.csv": [("1", "2")]}


def test_empty_and_hidden_files(read, write):
    assert read(write("a.csv", ""), columns=["x"]).frame.select("x", formats.PROBLEM).collect() == []
    with pytest.raises(DataError, match=r"Rename .*_a\.json"):
        read(write("_a.json", "{}"))


@pytest.mark.parametrize("multiline", [False, True])
def test_fuzz_rows_are_split_as_spark_splits_them(read, write, spark, multiline):
    chance = random.Random(1)
    cells = ["", "a", " b ", '""', '"c,d"', '"e""f"', 'g"h', '"i"j', "\\", "#", *['"k\nl"'] * multiline]
    lines = [",".join(chance.choices(cells, k=chance.choice([1, 2, 3, 3, 3, 4]))) for _ in range(400)]
    text = "\n".join(["x,y,z", *lines])
    path = write("a.csv", text)
    rows = read(path, delimiter=",", escape='"', multiline=multiline, header=True, skip_rows=0)
    schema = "x string, y string, z string, _corrupt_record string"
    theirs = spark.read.csv(str(path), schema, header=True, escape='"', multiLine=multiline).collect()
    expected = [None if row[3] else row[:3] for row in theirs if any(row[:3]) or (row[3] or "").strip(',"\n')]
    assert [row if isinstance(row, tuple) else None for row in by_file(rows)["a.csv"]] == expected
