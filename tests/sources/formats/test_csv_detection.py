"""What the driver makes of a CSV file before any task reads it."""

import gzip
import random
from collections import Counter

import pytest

from sparkwide.errors import DataError
from sparkwide.sources.formats import csv
from sparkwide.sources.formats.scan import Scanner
from tests.sources.formats.support import listed, mutated, place


def surveyed(path, *, numeric=(), optional=(), **keys):
    return csv.read(Scanner(None, *listed(path, **keys)), lambda column: column in numeric, optional)


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("1,a\n0,b\n", {}, {"c1": ["1", "0"], "c2": ["a", "b"]}),
        ("NA,a\n1,b\n2,c\n", {}, {"c1": ["NA", "1", "2"], "c2": ["a", "b", "c"]}),
        ("red,cat\nred,dog\n", {}, {"c1": ["red", "red"], "c2": ["cat", "dog"]}),
        ("colour,pet\nred,dog\n", {}, {"colour": ["red"], "pet": ["dog"]}),
        ("y,2023,2024\n1,5,6\n", {}, {"y": ["1"], "2023": ["5"], "2024": ["6"]}),
        (",y\n0,1\n1,0\n", {}, {"c1": ["0", "1"], "y": ["1", "0"]}),
        (" a ,A,a_2,\n1,2,3,4\n", {}, {"a": ["1"], "A_3": ["2"], "a_2": ["3"], "c4": ["4"]}),
        ("a,b\n1,2,\n3,4,\n", {}, {"a": ["1", "3"], "b": ["2", "4"]}),
        (
            "note\nup, down\nleft\nright\nback\n",
            {"delimiter": "\t"},
            {"note": ["up, down", "left", "right", "back"]},
        ),
        ("1,5;2,5\n3,5;4,5\n", {}, {"c1": ["1,5", "3,5"], "c2": ["2,5", "4,5"]}),
        ("1,x,a|b\n2,y,c|d\n", {}, {"c1": ["1", "2"], "c2": ["x", "y"], "c3": ["a|b", "c|d"]}),
        ("y,s,tags\n" + "1,x,a|b|c|d|e\n" * 70, {}, {"y": ["1"] * 70, "s": ["x"] * 70, "tags": ["a|b|c|d|e"] * 70}),
        ("Title\ny;tags\n" + "1;a,b,c,d,e\n" * 70, {}, {"y": ["1"] * 70, "tags": ["a,b,c,d,e"] * 70}),
        ("y\ttags\n" + "1\ta;b;c;d;e\n" * 70, {}, {"y": ["1"] * 70, "tags": ["a;b;c;d;e"] * 70}),
        ("|1x3 Cross validator\n1, a, ?\n", {"missing": "?"}, {"c1": ["1"], "c2": ["a"], "c3": [None]}),
        ("a,b\n1,2\n", {"columns": ["x", "y"]}, {"x": ["a", "1"], "y": ["b", "2"]}),
        ("Y,X\n1,2\n", {"columns": ["x", "y"]}, {"Y": ["1"], "X": ["2"]}),
        ("a,b\n1,2\n", {"columns": ["x", "y"], "header": True}, {"x": ["1"], "y": ["2"]}),
        ("a,b\n1,2\n", {"header": False}, {"c1": ["a", "1"], "c2": ["b", "2"]}),
        ("p,q\na,b\n1,2\n", {"skip_rows": 1}, {"a": ["1"], "b": ["2"]}),
        ("1::a\n2::b\n", {"delimiter": "::"}, {"c1": ["1", "2"], "c2": ["a", "b"]}),
        ('a\tb\n1\t"x\n', {"quote": ""}, {"a": ["1"], "b": ['"x']}),
        ("a,b\n", {}, {"a": [], "b": []}),
        ("\n \n", {"columns": ["x"]}, {"x": []}),
    ],
)
def test_header_and_delimiter(write, text, keys, expected):
    assert surveyed(write("a.csv", text), **keys).sample.to_pydict() == expected


def test_a_damaged_first_row_is_not_taken_for_a_title(write):
    assert surveyed(write("a.csv", "x,1\nx,2,3\ny,4,5\n")).dialect["skip_rows"] == 0


def test_a_bad_byte_in_a_header_is_refused(write):
    with pytest.raises(DataError, match=r"a\.csv, line 1, has bytes that are not utf-8"):
        surveyed(write("a.csv", b"x,y\xff\n" + "1,éé\n".encode()), encoding="utf-8")


def test_public_files(data):
    adult = surveyed(data / "adult/adult.data")
    assert (adult.dialect["delimiter"], adult.dialect["header"], adult.sample.shape) == (
        ", ",
        False,
        (1000, 15),
    )
    assert surveyed(data / "movielens/movies.csv").schema.names == ["movieId", "title", "genres"]

    columns = ["label", *(f"f{number}" for number in range(39))]
    criteo = surveyed(data / "criteo/unlabelled.tsv", columns=columns, optional=["label"])
    assert criteo.schema.names == columns[1:]
    assert place(data / "criteo/unlabelled.tsv", 4, columns=columns) == "row 5 (line 5)"
    with pytest.raises(DataError, match=r"has 39 fields a row, but input\.columns names 40"):
        surveyed(data / "criteo/unlabelled.tsv", columns=columns)


@pytest.mark.parametrize(
    ("values", "keys", "expected"),
    [
        (["1.234,5", "1.234", "-0,5", "NA"], {}, ["1234.5", "1234", "-0.5", "NA"]),
        (["1,234.5", "1,234", "2"], {}, ["1234.5", "1234", "2"]),
        (["1,234", "2.5"], {}, ["1234", "2.5"]),
        (["1 234,5", "1,5e3"], {}, ["1234.5", "1.5e3"]),
        (["1.234", "2.500"], {}, ["1.234", "2.500"]),
        (["1.5", "2.5", "3,5"], {}, ["1.5", "2.5", "3,5"]),
        (["1,234"], {"decimal": ","}, ["1.234"]),
        (["1,234"], {"decimal": "."}, ["1234"]),
    ],
)
def test_numeric_columns_get_decimal_points(write, values, keys, expected):
    path = write("a.csv", "x\tid\n" + "".join(f"{value}\t{value}\n" for value in values))
    assert surveyed(path, numeric=["x"], **keys).sample.to_pydict() == {"x": expected, "id": values}


def test_one_column_settles_the_decimal_mark_of_another(write):
    found = surveyed(write("a.csv", "x;y\n1,234;0,5\n"), numeric=["x", "y"])
    assert (found.sample["x"].to_pylist(), found.dialect["decimal"]) == (["1.234"], ",")


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("x\ty\n1,234\t1\n", {}, r"'1,234' in column 'x' may be 1234 or 1\.234\. Set input\.decimal"),
        ("x;y\n1.234;1\n", {}, r"input\.decimal"),
        ("x,y\n1,é\n".encode("cp1252"), {}, r"line 2, has bytes that are not utf-8\. Set input\.encoding"),
        ("1,s3,a|b|c|d|e\n0,s4,b|c|d|e|f\n", {}, r'whether "," or "\|" separates its fields\. Set input\.delimiter'),
        (gzip.compress(b"x,y\n"), {}, r"ends in \.gz"),
        (b"PK\x03\x04....", {}, "zip archive or a workbook"),
        (b"x" * (17 << 20), {}, "more than 16 MiB"),
        ("1," * 20_000 + "1\n", {}, "20,001 columns"),
    ],
    ids=["comma", "point", "charset", "delimiter", "gzip", "zip", "long line", "wide"],
)
def test_refusals_name_file_and_cause(write, content, keys, message):
    with pytest.raises(DataError, match=rf"a\.csv.*{message}"):
        surveyed(write("a.csv", content), numeric=["x"], **keys)


def test_a_file_that_lacks_a_column_is_named(write, tmp_path):
    write("a.csv", "x,y,z\n1,2,3\n"), write("b.csv", "z,x\n3,1\n")
    with pytest.raises(DataError, match=r"b\.csv has no column 'y', which .*a\.csv has"):
        surveyed(tmp_path)
    assert surveyed(tmp_path, optional=["y"]).sample["y"].to_pylist() == ["2", None]


def test_files_beyond_the_sample_are_still_examined(write, tmp_path):
    write("a.csv", "x,y\n" + "1,2\n" * 1500)
    for number in range(30):
        write(f"b{number}.csv", "y,x\n2,1\n" if number % 2 else "x,y\n1,2\n")
    layouts = Counter(piece.reader.layout.names for piece in surveyed(tmp_path).pieces)
    assert layouts == {("x", "y"): 16, ("y", "x"): 15}


def test_place_counts_titles_blank_lines_and_quoted_newlines(write):
    path = write("a.csv", 'Report\n\nx,y,z\n1,"a\nb",2\n\n,,\n3,c\n')
    assert [place(path, row) for row in range(3)] == ["row 1 (line 4)", "row 2 (line 8)", "row 3"]


@pytest.mark.slow
def test_fuzz_gives_results_or_data_errors(write):
    seed = 'Title\r\nx;y;z\r\n1,5;"é\r\n""b""";\r\n2;c\\";3\r\n'
    chance, outcomes = random.Random(0), set()
    for _ in range(600):
        content = seed.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
        name, content = ("a.csv.gz", gzip.compress(content)) if chance.random() < 0.1 else ("a.csv", content)
        path = write(name, mutated(content, chance, b'";,\t|\\\n\r 1.\0\xff\x81\xc3'))
        try:
            outcomes.add(surveyed(path, numeric=["x"]).sample.num_rows)
            assert place(path, 1).startswith("row 2")
        except DataError:
            outcomes.add("refused")
    assert {1, 2, "refused"} <= outcomes
