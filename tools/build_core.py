"""Compiles sparkwide/core when a wheel is built. The compiler is Zig's, which comes as a build requirement."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_LIBRARY = "sparkwide/core/compiled.lib"
# Without fused multiply-adds, every processor computes the same sums.
_FLAGS = ("-shared", "-s", "-O3", "-ffp-contract=off", "-fno-math-errno", "-Wall", "-Wextra", "-Werror")


def _target() -> tuple[str, str]:
    """Returns Zig's name and the wheel's tag for the oldest system of this machine's kind."""
    machine = platform.machine()
    if sys.platform == "darwin":
        return f"{machine.replace('arm64', 'aarch64')}-macos", f"macosx_13_0_{machine}"
    return f"{machine}-linux-gnu.2.17", f"manylinux2014_{machine}"


class BuildCore(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        (target, tag), library = _target(), Path(__file__).resolve().parents[1] / _LIBRARY
        sources = sorted(library.parent.glob("*.c"))
        draft = library.with_suffix(f".{os.getpid()}.so")  # A running process may have the earlier library mapped.
        subprocess.run(
            [sys.executable, "-m", "ziglang", "cc", "-target", target, *_FLAGS, *sources, "-o", draft], check=True
        )
        draft.replace(library)
        build_data.update(pure_python=False, tag=f"py3-none-{tag}", artifacts=[f"/{_LIBRARY}"])
