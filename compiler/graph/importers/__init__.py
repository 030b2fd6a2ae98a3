"""Importing model files into the graph IR. A file's suffix chooses its importer.

Read `source` (what every importer returns), `translation` (what they share), and then `tflite`,
`onnx`, or `aten` and `pt2`.
"""

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType

from autotune.compiler.errors import InvalidValueError, require, unknown
from autotune.compiler.graph.importers.source import ModelFileError, Source

FORMATS = ("tflite", "onnx", "pt2")  # each is a suffix, and a folder here
SUFFIXES = (*FORMATS, "aten")  # the last is for the graphs that torch.compile's misses name
_NEEDS = {"tflite": ("models", "tflite"), "onnx": ("models", "onnx"), "pt2": ("torch", "torch")}


def is_model(name: object) -> bool:
    return isinstance(name, os.PathLike) or (
        isinstance(name, str) and Path(name).suffix[1:].lower() in SUFFIXES
    )


def importer_of(kind: str) -> ModuleType:
    """The format's package, with `open_file(path) -> Source` and `coverage()`."""
    if (kind := kind.lower()) not in SUFFIXES:
        raise InvalidValueError(unknown("model format", kind, FORMATS))
    if kind in _NEEDS:
        require(*_NEEDS[kind])
    return import_module(f"{__name__}.{kind}")


def format_of(path: Path) -> str:
    if (suffix := path.suffix[1:].lower()) not in SUFFIXES:
        known = " or ".join(f".{each}" for each in FORMATS)
        raise InvalidValueError(f"a model's name ends in {known}, unlike {str(path)!r}.")
    return suffix


def open_model(name: str | os.PathLike[str]) -> Source:
    importer = importer_of(format_of(path := Path(name)))
    try:
        source: Source = importer.open_file(path)
    except ModelFileError as error:
        raise ModelFileError(f"cannot read {path}: {error}") from None
    except OSError as error:
        raise ModelFileError(f"cannot read {error.filename or path}: {error.strerror}.") from None
    return source
