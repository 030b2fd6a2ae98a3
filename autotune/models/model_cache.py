"""Compiled models on disk. An entry is a pickle, and each large weight is a file that is mapped.

Only its user can write to the folder, and its machine code is trusted as much as its pickles are.
"""

from __future__ import annotations

import hashlib
import io
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from autotune.compiler.ir.dtypes import Array
from autotune.compiler.runtime.codecache import compiler_version
from autotune.compiler.runtime.disk_cache import (
    DiskCache,
    source_digest,
    warning_on_failure,
    write_atomically,
)
from autotune.compiler.runtime.mapping import mapped
from autotune.models.weights import WeightData, WeightPool

MODELS = DiskCache("models", 4 << 30)
MAX_MODEL_BYTES = 1 << 30  # of a model's files; a larger one would push the others out
MAPPED_BYTES = 64 << 10  # a smaller weight lies in the entry


class ModelCache:
    """The entries of one model. `identity` has all that they depend on, as plain data."""

    def __init__(self, *identity: object) -> None:
        self._identity = repr((identity, _version()))

    def get(self, request: object, pool: WeightPool) -> Any:
        """None if the entry or one of its weights is missing or damaged."""

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, own: Any) -> WeightData:
                if isinstance(own, bytes):
                    return pool.add(np.frombuffer(own, np.uint8))
                return pool.find(own[0], lambda: _checked_weight(*own))

        with suppress(OSError):
            if not _has_users_templates() and (body := MODELS.read(self._key(request))):
                return Unpickler(io.BytesIO(body)).load()
        return None

    def put(self, request: object, value: object) -> None:
        class Pickler(pickle.Pickler):
            def persistent_id(self, own: Any) -> object:
                return _stored_weight(own) if isinstance(own, WeightData) else None

        with warning_on_failure():
            if not _has_users_templates():
                Pickler(body := io.BytesIO()).dump(value)
                MODELS.write(self._key(request), body.getvalue())

    def _key(self, request: object) -> str:
        return hashlib.sha256(f"{self._identity} {request!r}".encode()).hexdigest()


def _stored_weight(weight: WeightData) -> object:
    if weight.data.nbytes < MAPPED_BYTES:
        return weight.data.tobytes()
    if not (path := MODELS.path(weight.digest)).exists():
        write_atomically(path, weight.data.data)
    return weight.digest, _checksum(weight.data)


def _checked_weight(digest: str, checksum: object) -> Array:
    path = MODELS.path(digest)
    if not path.stat().st_size or _checksum(data := mapped(path)) != checksum:
        path.unlink()  # so that it is written again
        raise OSError("a weight is damaged")
    return data


def _checksum(data: Array) -> object:
    """A sum takes a tenth of a hash's time, and shows lost blocks and flipped bits too."""
    words, rest = np.split(data, [data.size - data.size % 8])
    return data.size, int(words.view(np.uint64).sum()), rest.tobytes()


def _has_users_templates() -> bool:
    """A layer may be a built-in operator that has one, and no key covers a user's code."""
    if not (users := sys.modules.get("autotune.search_space.users")):
        return False
    from autotune.compiler.operators import BUILT_IN

    return any(BUILT_IN.get(operator.name) is operator for operator, _ in users.TEMPLATES)


@cache
def _version() -> object:
    package = Path(__file__).parents[1]
    others = [source_digest(package / name) for name in ("search_space", "applying", "models")]
    guards = hashlib.sha256((package / "kernels.py").read_bytes()).hexdigest()
    return compiler_version(), others, guards, np.__version__, sys.version
