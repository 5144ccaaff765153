"""The core's tests again, on a build that stops at any stray access to memory and any undefined behaviour."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.paths import ROOT

SCRIPT = """
import pathlib, sys, pytest
from sparkwide.core import library

library.FILE = pathlib.Path(sys.argv[1])
sys.exit(pytest.main(["--noconftest", "--capture=no", "-p", "no:cacheprovider", "tests/core/test_core.py"]))
"""


@pytest.mark.integration
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="the sanitizers come with Linux's GCC")
def test_the_core_passes_under_the_address_and_undefined_behaviour_sanitizers(tmp_path):
    built, checks = tmp_path / "checked.so", ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    sources = (ROOT / "sparkwide/core").glob("*.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-O1", "-g", *checks, *sources, "-lm", "-o", built], check=True)
    runtimes = (
        subprocess.check_output(["gcc", f"-print-file-name={x}"], text=True) for x in ("libasan.so", "libstdc++.so.6")
    )
    environment = {"LD_PRELOAD": " ".join(map(str.strip, runtimes)), "ASAN_OPTIONS": "detect_leaks=0"}
    ran = subprocess.run(
        [sys.executable, "-c", SCRIPT, built], cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
