"""Loads the compiled core, which tools/build_core.py builds when the package is installed.

It is a plain shared library, so one build serves every version of Python, and ctypes releases the GIL during each call.
"""

import ctypes
from functools import cache
from importlib import resources

import numpy as np
import numpy.typing as npt

from sparkwide.errors import SparkwideError

FILE = resources.files(__package__) / "compiled.lib"


@cache
def _library() -> ctypes.CDLL:
    try:
        with resources.as_file(FILE) as file:  # A package that came through --py-files is still in its zip file.
            return ctypes.CDLL(str(file))
    except OSError as error:
        raise SparkwideError(
            f"The compiled core cannot be loaded ({error}). Install sparkwide with pip on a machine of this kind."
        ) from None


def call(name: str, *arguments: np.ndarray | ctypes.Structure | int | None) -> int:
    """Calls a C function. An array or a structure is passed as its address, and a number as 64 bits."""
    return int(getattr(_library(), name)(*map(_passed, arguments)))


def address(array: np.ndarray) -> ctypes.c_void_p:
    assert array.flags.c_contiguous
    return ctypes.c_void_p(array.ctypes.data)


def contiguous(values: npt.ArrayLike, kind: npt.DTypeLike) -> np.ndarray:
    """Returns the values as C reads them, with no copy if they lie so already."""
    return np.require(values, kind, ["C_CONTIGUOUS", "ALIGNED"])


def _passed(argument: np.ndarray | ctypes.Structure | int | None) -> object:
    if isinstance(argument, np.ndarray):
        return address(argument)
    if isinstance(argument, ctypes.Structure):
        return ctypes.byref(argument)
    return ctypes.c_int64(argument or 0)
