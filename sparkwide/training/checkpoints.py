"""Finds, checks and prunes checkpoints.

A checkpoint has a file for each part of each table's shard, a file of the layers, and the training state. One that
has a base holds only the table rows that have changed since that earlier, whole checkpoint, and lists them by shard.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkwide.config import Train
from sparkwide.errors import DataError
from sparkwide.models.bundle import LAYERS
from sparkwide.models.layout import TableSpec
from sparkwide.progress import Listener
from sparkwide.storage import ownership
from sparkwide.storage.arrays import StoredArray, read_named
from sparkwide.storage.checksums import Heartbeat, damage
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.storage.migrations.model import checkpoint_from_1
from sparkwide.training.state import TrainState

_FOLDER = re.compile(r"step-(\d{9,})")


class CheckpointManifest(Manifest):
    MIGRATIONS = (checkpoint_from_1,)

    fingerprint: str
    shards: int
    state: TrainState
    checksums: dict[str, str]
    """The checksum of each file, if its writer kept any."""
    base: int | None = None
    """The step of the whole checkpoint that holds the rows which this one lacks."""


@dataclass(frozen=True)
class Checkpoint:
    root: Location
    manifest: CheckpointManifest
    base: "Checkpoint | None" = None

    @property
    def state(self) -> TrainState:
        return self.manifest.state

    def read(self, table: TableSpec, part: str, rows: range) -> np.ndarray:
        """Returns some rows of one part of a table."""
        files = [self.root / shard_name(table, part, shard) for shard in range(self.manifest.shards)]
        if self.base is None:
            return StoredArray(files, table.dim).read(rows)
        result = self.base.read(table, part, rows)
        for file, changed in zip(files, self._changed_rows, strict=True):
            start, stop = changed[table.name].searchsorted(np.array([rows.start, rows.stop], np.int32))
            places, between = np.divmod(changed[table.name][start:stop] - rows.start, rows.step)
            result[places[between == 0]] = StoredArray([file], table.dim).read(range(start, stop))[between == 0]
        return result

    def damage(self, heartbeat: Heartbeat, share: slice = slice(None)) -> str | None:
        """Returns a phrase that names the first damaged file in a share of its own and its base's, or else None."""
        own = damage(self.root, dict(sorted(self.manifest.checksums.items())[share]), heartbeat)
        return own or (self.base.damage(heartbeat, share) if self.base else None)

    @cached_property
    def _changed_rows(self) -> list[dict[str, np.ndarray]]:
        return [read_named(self.root / changed_rows_name(shard)) for shard in range(self.manifest.shards)]

    @property
    def layers(self) -> Location:
        return self.root / LAYERS


def shard_name(table: TableSpec, part: str, shard: int) -> str:
    return f"{table.name}.{part}.{shard}.npy"


def changed_rows_name(shard: int) -> str:
    return f"changed_rows.{shard}.npz"


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of one training run, which their fingerprint tells apart from those of any other run."""

    root: Location
    fingerprints: Collection[str]
    settings: Train

    def folder(self, step: int) -> Location:
        return self.root / f"step-{step:09d}"

    def finished(self) -> dict[int, Checkpoint]:
        """Returns this run's completely written checkpoints by step, oldest first."""
        found = {}
        for step in self._steps():
            with suppress(DataError):  # `recover` has already reported the damage.
                found[step] = self._open(step)
        return {step: checkpoint for step, checkpoint in found.items() if checkpoint}

    def latest(self) -> Checkpoint | None:
        return next(reversed(self.finished().values()), None)

    def recover(self, last_step: int, listener: Listener) -> None:
        """Deletes checkpoints until the latest one can be resumed, or none is left.

        A checkpoint can be resumed if it is intact, and so is the checkpoint of the best model up to it.
        """
        steps, damaged = self._steps(), set()

        def intact(step: int) -> Checkpoint | None:
            try:
                checkpoint = None if step in damaged else self._open(step)
                if checkpoint and (how := checkpoint.damage(listener.heartbeat)):
                    raise DataError(f"{how}.")
                return checkpoint
            except DataError as error:
                listener.say(f"The checkpoint of step {step:,} is damaged, and is passed over: {error}")
                damaged.add(step)
                return None

        for step in reversed([step for step in steps if step <= last_step]):
            if (found := intact(step)) and ((kept := found.state.kept_step(self.settings)) == step or intact(kept)):
                self.keep_only({earlier for earlier in self.finished() if earlier <= step} - damaged)
                return
        if self.keep_only(set()) and not damaged:
            listener.say("The data or the settings have changed, so the earlier checkpoints are discarded.")

    def prune(self) -> None:
        """Keeps the latest checkpoint, the one before it as a fallback, the best model of each, and their bases."""
        found = self.finished()
        states = [checkpoint.state for checkpoint in found.values()][-2:]
        steps = {step for state in states for step in (state.step, state.kept_step(self.settings))}
        self.keep_only(steps | {found[step].manifest.base or step for step in steps & found.keys()})

    def keep_only(self, steps: Collection[int]) -> bool:
        """Deletes the checkpoints of all other steps, and returns whether any of those was completely written."""
        others = [self.folder(step) for step in self._steps() if step not in steps]
        any_finished = any((folder / CheckpointManifest.FILE).exists() for folder in others)
        for folder in others:
            ownership.remove(folder)
        return any_finished

    def _steps(self) -> list[int]:
        names = (_FOLDER.fullmatch(child.name) for child in self.root.children())
        return sorted(int(name[1]) for name in names if name and self.folder(int(name[1])).is_folder())

    def _open(self, step: int) -> Checkpoint | None:
        manifest = CheckpointManifest.find(folder := self.folder(step))
        if not manifest and any(file.location.name == CheckpointManifest.FILE for file in folder.files()):
            # It is tried again because libhdfs reports every failure as "not found".
            manifest = CheckpointManifest.find(folder)
            if not manifest:
                raise OSError(f"{folder / CheckpointManifest.FILE} is listed, and cannot be opened.")
        if not manifest or manifest.fingerprint not in self.fingerprints:
            return None
        base = None if manifest.base is None else self._open(manifest.base)
        if manifest.base is not None and base is None:
            raise DataError(f"its base {self.folder(manifest.base)} is missing.")
        return Checkpoint(folder, manifest, base)
