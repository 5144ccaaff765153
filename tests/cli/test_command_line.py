import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import sparkwide
from sparkwide.spark import interruption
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
@pytest.mark.slow
def test_a_mistake_exits_2_with_one_line(tmp_path, arguments, message):
    (tmp_path / "job.toml").write_text(JOB)
    (tmp_path / "rows.csv").write_text("y,sites\n1,a\n")
    finished = command(*arguments, cwd=tmp_path)
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (2, "", 1)
    assert message in finished.stderr


HOLDING_THE_CATALOG = """
import sys
from pathlib import Path
from sparkwide.spark import session

session.start({}, Path("holder.log").absolute(), catalog=True, small=True).sql("SHOW TABLES").collect()
print("held", flush=True)
sys.stdin.read()
"""


@pytest.mark.integration
def test_a_catalog_that_another_process_holds_is_named_before_any_work(tmp_path):
    (tmp_path / "job.toml").write_text(JOB + '[score]\ntable = "predictions"\n')
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDING_THE_CATALOG], cwd=tmp_path, **pipes) as holder:
        assert b"held\n" in holder.stdout
        finished = command("run", "job.toml", cwd=tmp_path)
    assert (finished.returncode, finished.stderr.count("\n")) == (2, 1)
    assert f"Another process holds the local catalog {tmp_path}/metastore_db" in finished.stderr


def test_a_failure_while_cleaning_up_does_not_hide_ctrl_c():
    def work(ending):
        try:
            raise ending
        finally:
            raise ConnectionError

    with pytest.raises(KeyboardInterrupt), interruption.unmasked():
        work(KeyboardInterrupt)
    with pytest.raises(ConnectionError), interruption.unmasked():
        work(ValueError)


@pytest.mark.integration
def test_ctrl_c_during_a_spark_job_says_one_line_and_leaves_nothing(tmp_path):
    endless = "SELECT id % 2 AS y, id % 9 AS site FROM range(100000000000)"
    (tmp_path / "job.toml").write_text(JOB.replace('path = "rows.csv"', f'sql = "{endless}"'))
    arguments = ["encode", "job.toml", "--set", "spark.sql.catalogImplementation=in-memory"]
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-m", "sparkwide", *arguments], **options) as process:
        while process.poll() is None and not list(tmp_path.glob("work/_draft-*")):
            time.sleep(0.1)
        time.sleep(2)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert (process.stderr.read(), process.wait()) == ("sparkwide: Stopped. Finished stages are kept.\n", 130)
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["logs"]


def test_version():
    assert command("--version").stdout == f"sparkwide {sparkwide.__version__}\n"


def test_reading_a_job_file_imports_nothing_heavy(tmp_path):
    (tmp_path / "job.toml").write_text(JOB)
    program = (
        "import sys, sparkwide.cli; sparkwide.load_job('job.toml');"
        "print(*{'pyspark', 'tensorflow', 'pyarrow', 'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "\n"


def test_the_shell_completes_commands_and_flags():
    def completions(*words):
        asked = {
            "_SPARKWIDE_COMPLETE": "complete_bash",
            "COMP_WORDS": " ".join(words),
            "COMP_CWORD": f"{len(words) - 1}",
        }
        return command(env=os.environ | asked).stdout.split()

    assert completions("sparkwide", "e") == ["encode", "evaluate", "export"]
    assert completions("sparkwide", "run", "job.toml", "--f") == ["--force"]


TRAINING = """
from sparkwide.cli.terminal import showing
from sparkwide.progress import Listener, Progress

with showing():
    Listener().progress(Progress(30, 120, 2, 0.5, 12_000, 65))
    Listener().say("the last line")
"""


def test_a_terminal_gets_a_bar_that_goes_away_and_a_pipe_gets_only_lines():
    program, plain = [sys.executable, "-c", TRAINING], {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "100"}
    options = {"env": plain | {"PYTHONPATH": os.pathsep.join(sys.path)}, "timeout": 60}
    assert subprocess.check_output(program, **options) == b"the last line\n"

    ours, theirs = pty.openpty()
    subprocess.check_call(program, stdout=theirs, **options)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # which is how a terminal ends
        while piece := terminal.read(4096):
            shown += piece
    bar, _, after = shown.decode().rpartition("\x1b[2K")  # erases a line
    assert all(part in bar for part in ("epoch 2", "25%", "loss 0.5000  12,000 rows/s  0:01:05 left"))
    assert "\x1b[?25h" in bar  # the cursor is back
    assert after == "the last line\r\n"
