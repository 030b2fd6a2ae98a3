"""A file as a read-only array. Python's `mmap` would keep a descriptor open for each."""

import ctypes
import mmap
import os
import weakref
from pathlib import Path

import numpy as np

from autotune.compiler.ir.dtypes import Array

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def mapped(path: Path) -> Array:
    """Its bytes, which stay valid if the file is deleted or replaced."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)
        address = _libc.mmap(None, size, mmap.PROT_READ, flags, file.fileno(), 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    return np.asarray(_Mapping(address, size))


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1"}
        weakref.finalize(self, _libc.munmap, address, size).atexit = False
