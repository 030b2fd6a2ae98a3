"""Gradient-boosted trees, through XGBoost's C API.

Its Python package imports SciPy, and scikit-learn and pandas if they are installed. That takes up
to two seconds, which is much of a short run.
"""

from __future__ import annotations

import ctypes
import functools
import json
import runpy
import weakref
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.floating[Any]]

_READING = b'{"missing": NaN, "nthread": 1}'
_PREDICTING = (
    b'{"type": 0, "training": false, "iteration_begin": 0, "iteration_end": 0, "missing": NaN, '
    b'"strict_shape": false, "cache_id": 0}'
)


class Booster:
    def __init__(
        self, parameters: Mapping[str, object], rows: _Floats, labels: _Floats, rounds: int
    ) -> None:
        """Train on `rows`, in which NaN is a missing value."""
        self.columns: int = rows.shape[1]
        rows, labels = (np.ascontiguousarray(each, np.float32) for each in (rows, labels))
        data, self._handle = ctypes.c_void_p(), ctypes.c_void_p()
        _call("XGDMatrixCreateFromDense", _interface(rows), _READING, ctypes.byref(data))
        try:
            _call("XGDMatrixSetInfoFromInterface", data, b"label", _interface(labels))
            one = ctypes.c_uint64(1)
            _call("XGBoosterCreate", ctypes.byref(data), one, ctypes.byref(self._handle))
            weakref.finalize(self, _call, "XGBoosterFree", self._handle)
            for name, value in parameters.items():
                _call("XGBoosterSetParam", self._handle, name.encode(), str(value).encode())
            for number in range(rounds):
                _call("XGBoosterUpdateOneIter", self._handle, number, data)
        finally:
            _call("XGDMatrixFree", data)

    def predict(self, rows: _Floats) -> _Floats:
        """Columns that were added after training are ignored."""
        if not len(rows):
            return np.zeros(0, np.float32)
        rows = np.ascontiguousarray(rows[:, : self.columns], np.float32)
        shape, rank, found = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.POINTER(ctypes.c_float)()
        given = (self._handle, _interface(rows), _PREDICTING, None)
        _call("XGBoosterPredictFromDense", *given, *map(ctypes.byref, (shape, rank, found)))
        return np.array(np.ctypeslib.as_array(found, (len(rows),)))  # XGBoost reuses its buffer


def _interface(array: _Floats) -> bytes:
    return json.dumps(array.__array_interface__).encode()


def _call(name: str, *arguments: object) -> None:
    if getattr(_library(), name)(*arguments):
        raise RuntimeError(f"{name} failed: {_library().XGBGetLastError().decode()}")


@functools.cache
def _library() -> ctypes.CDLL:
    """The package's own search for its library, which imports nothing else of it."""
    spec = find_spec("xgboost")
    if not (spec and spec.origin):
        raise ModuleNotFoundError("No module named 'xgboost'", name="xgboost")
    find = runpy.run_path(str(Path(spec.origin).with_name("libpath.py")))["find_lib_path"]
    library = ctypes.CDLL(find()[0])
    library.XGBGetLastError.restype = ctypes.c_char_p
    return library
