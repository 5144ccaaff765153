"""No message holds a whole row, and `init` quotes no value of a column that it hashes."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from sparkwide.advice.job_text import job_text
from sparkwide.config import Source
from sparkwide.dataset import bad_rows
from sparkwide.errors import DataError, JobError
from sparkwide.sources.source import open_source
from sparkwide.storage.location import Location
from sparkwide.values.checks import Checks
from tests.advice.support import proposed


@pytest.mark.parametrize(
    ("name", "above", "line"),
    [
        ("a.csv", "email,y\nx,1\n", "ann@mail.example,1,2"),
        ("a.jsonl", '{"email": "x"}\n\n', '{"email": "ann@mail.example"'),
        ("a.libsvm", "1 1:1\n\n", "1 ann@mail.example:1"),
    ],
)
@pytest.mark.slow
def test_a_bad_row_is_saved_aside_and_is_in_no_message(spark, tmp_path, caplog, name, above, line):
    (tmp_path / name).write_text(f"{above}{line}\n")
    checked = bad_rows.Checked(open_source(spark, Source(path=str(tmp_path / name)), (), {}), lambda x: x.rows.frame)
    bad_rows.set_aside([checked], 1, aside := Location.of(tmp_path / "aside"), aside)
    assert f"{name}, row 2 (line 3)" in caplog.text
    assert "mail.example" not in caplog.text
    [saved] = pq.read_table(tmp_path / "aside").to_pylist()
    assert (saved["text"], "mail.example" in saved["problem"]) == (line, False)


def test_a_task_that_stops_does_not_put_the_row_in_the_log_of_spark(spark, tmp_path):
    (tmp_path / "a.csv").write_text("email,y\nx,1\nann@mail.example,1,2\n")
    frame = open_source(spark, Source(path=str(tmp_path / "a.csv")), (), {}).rows.frame
    checks = Checks(2)
    checks.problems = {1: frame.collect()[1][-1]}
    with pytest.raises(DataError, match=r"has 3 fields where the header has 2$"):
        bad_rows.stop_at_the_first(checks)


def test_init_neither_quotes_a_hashed_column_nor_makes_it_a_key():
    people = [f"person{row % 10_500}@mail.example" for row in range(21_000)]
    people[0] = people[0].upper()
    data = {"email": people, "friends": [f"{x}|{x}x" for x in people], "y": np.arange(21_000) % 11 % 2}
    proposal = proposed(data)
    assert [use.encodings[0]["encoding"] for use in proposal.uses.values()] == ["hash", "hash"]
    assert "mail.example" not in job_text(proposal, "work").lower()
    assert "keys" not in proposal.input
    with pytest.raises(JobError, match="no column 'clicked'") as refusal:
        proposed(data, "clicked")
    assert "mail.example" not in str(refusal.value).lower()
