"""This checkout and the last release, side by side. Each runs in processes of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from benchmarks.bench import ROOT, Bench
from benchmarks.results import Figures
from sparkwide.host import ALLOCATOR

RELEASE = "3ca1692"


@dataclass(frozen=True)
class Version:
    name: str
    code: Path

    @classmethod
    def both(cls, bench: Bench) -> tuple["Version", "Version"]:
        if not (code := bench.folder / RELEASE).exists():
            archive = subprocess.check_output(["git", "archive", f"--prefix={RELEASE}/", RELEASE], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", bench.folder], input=archive, check=True)
        return cls("now", ROOT), cls("the release", code)

    def own(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The same job in a workdir of this version's."""
        return settings | {"workdir": f"{settings['workdir']}-{self.name.split()[-1]}"}

    def python(self, *arguments: object, cores: Sequence[int] = ()) -> str:
        """With `cores`, it is pinned to them and has a worker's allocator."""
        place, pinning = self._place, ["taskset", "-c", ",".join(map(str, cores))] if cores else []
        place["env"] |= ALLOCATOR if cores else {}
        return subprocess.check_output([*pinning, sys.executable, *map(str, arguments)], text=True, **place)

    def command(self, name: str, settings: dict[str, Any], *options: str) -> Path:
        """Returns the workdir."""
        (workdir := Path(self.own(settings)["workdir"])).mkdir(parents=True, exist_ok=True)
        (workdir / "job.toml").write_text(tomlkit.dumps(self.own(settings)))
        self.python("-m", "sparkwide", name, workdir / "job.toml", *options)
        return workdir

    def train(self, settings: dict[str, Any]) -> Figures:
        report = json.loads((self.command("train", settings, "--force") / "train.json").read_text())
        return {"rows_per_second": report["rows_per_second"], "peak_bytes": max(report["peak_memory_bytes"])}

    @contextmanager
    def encoding(self, log: Path) -> Iterator[Callable[..., Figures]]:
        """Yields a function that encodes a job in one lasting session. Its `views` name folders of Parquet."""
        command = [sys.executable, ROOT / "benchmarks/stages.py", log]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **self._place
        ) as child:

            def encode(settings: dict[str, Any], views: Mapping[str, str] = {}) -> Figures:
                print(json.dumps({"settings": self.own(settings), "views": views}), file=child.stdin, flush=True)
                return {"seconds": float(child.stdout.readline())}

            yield encode

    @property
    def _place(self) -> dict[str, Any]:
        return {"cwd": self.code, "env": os.environ | {"PYTHONPATH": str(self.code)}}
