"""Opens a model's file. If the disk cache knows its contents, it is parsed only when it must be."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from autotune.compiler.graph.importers import open_model
from autotune.compiler.graph.importers.source import ModelFileError, Problem, Reading, Source
from autotune.models.model_cache import MAX_MODEL_BYTES, ModelCache
from autotune.models.weights import WeightPool

_FACTS = ("inputs", "outputs", "operators", "optional")
MAX_FILES = 16  # of one model, since each is held open


def opened(path: Path) -> tuple[Source, object]:
    """The model; and what identifies its contents, or None if it is not to be cached."""
    start = time.time_ns()
    if not (main := _held(path.parent, [path.name])):
        return open_model(path), None
    cache = ModelCache(identity := (path.suffix.lower(), main[path.name].digest))
    if (names := cache.get("data files", WeightPool())) is not None:
        others = _held(path.parent, names)
        if others is not None and (facts := cache.get(_digests(others), WeightPool())):
            return _Unparsed(path, main | others, facts), (identity, _digests(others))
    source = open_model(path)
    others = _held(path.parent, source.data_files)
    if others is None or not all(own.is_as_at(start) for own in (main | others).values()):
        return source, None
    facts = {name: getattr(source, name) for name in _FACTS}
    facts |= {"quantization": dict(source.quantization), "problems": source.unsupported()}
    cache.put("data files", source.data_files)
    cache.put(_digests(others), facts)
    return source, (identity, _digests(others))


class _HeldFile:
    """It stays readable if it is deleted or replaced."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path.absolute(), path.open("rb")
        weakref.finalize(self, self._file.close)
        self.digest = hashlib.file_digest(self._file, "sha256").hexdigest()

    def is_as_at(self, nanoseconds: int) -> bool:
        """Whether its path still names it, and it has not changed since that time."""
        with suppress(OSError):
            own = os.fstat(self._file.fileno())
            return os.path.samestat(own, self.path.stat()) and own.st_ctime_ns <= nanoseconds
        return False

    def copy_to(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w+b") as copy:
            self._file.seek(0)
            shutil.copyfileobj(self._file, copy)
        if _HeldFile(path).digest != self.digest:
            raise ModelFileError(f"{self.path} was overwritten after it was loaded. Load it again.")


def _held(folder: Path, names: Sequence[str]) -> dict[str, _HeldFile] | None:
    paths = {name: folder / name for name in names}
    with suppress(OSError, ValueError):  # the importer will name the cause
        is_plain = len(paths) <= MAX_FILES and all(map(Path.is_file, paths.values()))
        if is_plain and sum(own.stat().st_size for own in paths.values()) <= MAX_MODEL_BYTES:
            return {name: _HeldFile(own) for name, own in paths.items()}
    return None


def _digests(files: Mapping[str, _HeldFile]) -> list[str]:
    return [own.digest for own in files.values()]


class _Unparsed(Source):
    def __init__(self, path: Path, files: Mapping[str, _HeldFile], facts: dict[str, Any]) -> None:
        self._name, self._files, self._loaded = path.name, files, time.time_ns()
        self.inputs, self.outputs, self.operators = (
            facts["inputs"],
            facts["outputs"],
            facts["operators"],
        )
        self.optional, self.quantization = facts["optional"], facts["quantization"]
        self._problems: list[Problem] = facts["problems"]

    def also_taking(self, names: frozenset[str]) -> Source:
        return self._parsed.also_taking(names)

    def unsupported(self) -> list[Problem]:
        return self._problems

    def read(self, *given: Any, **named: Any) -> Reading:
        return self._parsed.read(*given, **named)

    @cached_property
    def _parsed(self) -> Source:
        """What was loaded, even if a deployment has put another model in its place since."""
        with suppress(ModelFileError):
            source = open_model(self._files[self._name].path)
            if all(own.is_as_at(self._loaded) for own in self._files.values()):
                return source
        with tempfile.TemporaryDirectory() as folder:
            for name, file in self._files.items():
                file.copy_to(Path(folder, name))
            return open_model(Path(folder, self._name))
