import subprocess
import sys

import pytest

import sparkwide
from tests.running import command

JOB = 'workdir = "work"\n[input]\npath = "rows.csv"\n[label]\ncolumn = "y"\n[[features]]\ncolumns = ["site"]\n'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.toml"], "Cannot read the job file absent.toml"),
        (["run", "job.toml", "--set", "model.hiden=[8]"], "Did you mean 'hidden'?"),
        (["train", "job.toml"], "Run `sparkwide encode` first"),
        (["run", "job.toml"], "no column 'site'. Did you mean 'sites'?"),
    ],
)
def test_a_mistake_exits_2_with_one_line(tmp_path, arguments, message):
    (tmp_path / "job.toml").write_text(JOB)
    (tmp_path / "rows.csv").write_text("y,sites\n1,a\n")
    finished = command(*arguments, cwd=tmp_path)
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (2, "", 1)
    assert message in finished.stderr


def test_version():
    assert command("--version").stdout == f"sparkwide {sparkwide.__version__}\n"


def test_reading_a_job_file_imports_nothing_heavy(tmp_path):
    (tmp_path / "job.toml").write_text(JOB)
    program = (
        "import sys, sparkwide.cli; sparkwide.load_job('job.toml');"
        "print(*{'pyspark', 'tensorflow', 'pyarrow', 'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "\n"
