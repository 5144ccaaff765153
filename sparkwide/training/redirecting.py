"""Redirects a loaded library's calls of a C function to one of ours, like LD_PRELOAD but without needing a compiler.

A library on Linux calls another's function through a slot in its global offset table, which its ELF file lists.
"""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_SECTION = np.dtype(
    {"names": ["type", "offset", "size", "link"], "formats": ["u4", "u8", "u8", "u4"], "offsets": [4, 24, 32, 40],
     "itemsize": 64}
)  # fmt: skip
_SYMBOL = np.dtype({"names": ["name", "section"], "formats": ["u4", "u2"], "offsets": [0, 6], "itemsize": 24})
_RELOCATION = np.dtype([("slot", "u8"), ("type", "u4"), ("symbol", "u4"), ("addend", "i8")])
_SECTIONS_START_AT, _SECTION_COUNT_AT = 40, 60
_RELOCATIONS, _DYNAMIC_SYMBOLS, _UNDEFINED = 4, 11, 0


class _Mapping(NamedTuple):
    addresses: range
    is_writable: bool
    path: str


@contextmanager
def redirected(function: str, replacement: Any, libraries: str) -> Iterator[None]:
    """Within the block, makes some libraries call the ctypes function `replacement` instead of `function`.

    It affects the libraries whose file names start with `libraries`.
    """
    mappings = _mappings()
    starts = {x.path: x.addresses.start for x in reversed(mappings) if Path(x.path).name.startswith(libraries)}
    slots = [start + slot for path, start in starts.items() for slot in _slots(path, function)]
    before = {slot: ctypes.c_void_p.from_address(slot).value for slot in slots}
    try:
        for slot in slots:
            _write(slot, ctypes.cast(replacement, ctypes.c_void_p).value, mappings)
        yield
    finally:
        for slot, value in before.items():
            _write(slot, value, mappings)


def _mappings() -> list[_Mapping]:
    found = []
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        addresses, rights, _, _, _, *path = line.split(maxsplit=5)
        found.append(_Mapping(range(*(int(x, 16) for x in addresses.split("-"))), "w" in rights, "".join(path)))
    return found


def _slots(path: str, function: str) -> list[int]:
    """Returns the offsets in memory at which a 64-bit library keeps the address of a function that it imports."""
    file = np.memmap(path, mode="r")

    def content(section: np.void) -> np.ndarray:
        return file[section["offset"] :][: section["size"]]

    start, count = file[_SECTIONS_START_AT:][:8].view("u8")[0], int(file[_SECTION_COUNT_AT:][:2].view("u2")[0])
    sections = file[start:][: count * _SECTION.itemsize].view(_SECTION)
    (table,) = sections[sections["type"] == _DYNAMIC_SYMBOLS]
    symbols, names = content(table).view(_SYMBOL), content(sections[table["link"]]).tobytes()
    imported = np.flatnonzero(symbols["section"] == _UNDEFINED)
    wanted = [at for at in imported if names.startswith(function.encode() + b"\0", symbols["name"][at])]
    relocations = (content(section).view(_RELOCATION) for section in sections[sections["type"] == _RELOCATIONS])
    return [int(slot) for some in relocations for slot in some["slot"][np.isin(some["symbol"], wanted)]]


def _write(slot: int, value: int | None, mappings: list[_Mapping]) -> None:
    def protect(rights: int) -> None:
        page = ctypes.c_void_p(slot - slot % mmap.PAGESIZE)
        if ctypes.CDLL(None, use_errno=True).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), rights):
            raise OSError(ctypes.get_errno(), "A library's table of functions cannot be changed")

    was_writable = next(x.is_writable for x in mappings if slot in x.addresses)
    protect(mmap.PROT_READ | mmap.PROT_WRITE)
    ctypes.c_void_p.from_address(slot).value = value
    if not was_writable:
        protect(mmap.PROT_READ)
