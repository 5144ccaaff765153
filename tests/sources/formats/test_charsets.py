"""UTF-8 or a byte-order mark is read. Any other character set is for the job to name."""

import pytest

from sparkwide.errors import DataError
from tests.sources.formats.support import by_file, listed, local_rows, place

REFUSAL = r", has bytes that are not utf-8\. Set input\.encoding .*windows-1251.*gbk"


@pytest.mark.parametrize(("city", "encoding"), [("北京", "gbk"), ("Москва", "windows-1251"), ("Köln", "windows-1252")])
@pytest.mark.parametrize("above", [1, 50_000])
def test_csv_in_another_character_set_is_refused_until_it_is_named(write, city, encoding, above):
    path = write("a.csv", ("city,n\n" + f"{'x' * 30},1\n" * above + f"{city},2\n").encode(encoding))
    with pytest.raises(DataError, match=rf"a\.csv, line {above + 2}{REFUSAL}"):
        local_rows(listed(path, max_bad_rows=10)[0])
    assert local_rows(listed(path, encoding=encoding)[0])[-1] == (city, "2")


def test_a_byte_order_mark_says_more_than_the_job(write):
    path = write("a.csv", "city,n\nKöln,1\n".encode("utf-8-sig"))
    assert local_rows(listed(path, encoding="windows-1252")[0]) == [("Köln", "1")]


@pytest.mark.parametrize("keys", [{}, {"encoding": "utf-16"}])
def test_the_order_of_bytes_is_not_guessed(write, keys):
    path = write("a.csv", "city,n\nKöln,1\n".encode("utf-16-be"))
    with pytest.raises(DataError, match=r'line 1, .* Set input\.encoding to "utf-16-le" or "utf-16-be"'):
        local_rows(listed(path, **keys)[0])
    assert local_rows(listed(path, encoding="utf-16-be")[0]) == [("Köln", "1")]


@pytest.mark.parametrize("text", ['{"city": "Ulm"}\n{"city": "北京"}\n', '[{"city": "Ulm"},\n{"city": "北京"}]'])
def test_json_in_another_character_set_is_refused_until_it_is_named(read, write, text):
    path = write("a.json", text.encode("gbk"))
    with pytest.raises(DataError, match=rf"a\.json, line 2{REFUSAL}"):
        read(path)
    assert by_file(read(path, encoding="gbk")) == {"a.json": [("Ulm",), ("北京",)]}


def test_json_that_does_not_fit_the_named_character_set_is_noticed(read, write):
    with pytest.raises(DataError, match=r"a\.jsonl, line 2, has bytes that are not cp1252"):
        read(write("a.jsonl", b'{"city": "K\xf6ln"}\n{"city": "\x81"}\n'), encoding="windows-1252")
    rows = read(write("a.json", b'[{"city": "K\xf6ln"}, {"city": "\x81"}]'), encoding="windows-1252")
    assert by_file(rows) == {"a.json": [("Köln",), "has bytes that are not cp1252 (see input.encoding)"]}


@pytest.mark.parametrize(
    ("text", "row"),
    [('{"city": "北京"}', ("北京",)), ("1 3:0.5", ("1", [3], [0.5])), ("1 2\t3:0.5\t1", ([1, 2], [3], [0.5], "1"))],
    ids=["json", "libsvm", "paddle"],
)
def test_every_format_of_lines_heeds_a_byte_order_mark(read, write, tmp_path, text, row):
    for encoding in ("utf-16-le", "utf-32-be"):
        path = write(f"{encoding}.txt", f"\ufeff{text}\r\n\r\n{text}\r\n".encode(encoding))
    assert list(by_file(read(tmp_path)).values()) == [[row, row]] * 2
    assert place(path, 1) == "row 2 (line 3)"
