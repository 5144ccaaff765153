"""Whatever the data calls its columns and values, the job file says the same when it is read back."""

import numpy as np
import pytest

from sparkwide.advice.job_text import job_text
from sparkwide.config.loading import parse_job
from sparkwide.encodings.resolve import resolve
from tests.advice.support import proposed

HOSTILE = [
    'say "hi"', "it's", "back\\slash", "`tick`", "a.b c", "${home}", "$${home}", "*", "x[0]", "# no", "tab\there",
    "\n[train]\nepochs = 99", "\r", "\x1b[2J\x00\x7f", "\u2028", '"""',
]  # fmt: skip


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_stays_text(text):
    draws = np.random.default_rng(0).integers(0, 2, (2, 200))
    label, key, constant = f"y{text}", f"key{text}", f"same{text}"
    data = {
        text: np.array([f"<{text}>", "plain"], object)[draws[0]],
        key: range(200),
        constant: [f"<{text}>"] * 200,
        label: np.array(["yes", f"<{text}>"], object)[draws[1]],
    }
    written = job_text(proposed(data, label), f"work/{text}")
    job = parse_job(written.encode(), "job.toml")

    assert [feature.columns for feature in resolve(job, list(data), [])] == [(text,)]
    assert (job.workdir, job.input.keys) == (f"work/{text}", (key,))
    assert (job.label.column, job.label.negative) == (label, (f"<{text}>",))
    assert set(job.settings()) == {"workdir", "input", "label", "split", "features", "score"}
    assert not set(written) & set("\x1b\x00\r\t")


def test_a_wide_table_makes_a_short_file():
    random = np.random.default_rng(0)
    data = {f"c{place}": random.integers(0, 2, 100) for place in range(1, 301)}
    written = job_text(proposed(data, "last", dialect={"header": False}), "work")
    assert len(parse_job(written.encode(), "job.toml").features[0].columns) == 299
    assert len(written.splitlines()) < 80
