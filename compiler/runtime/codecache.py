"""A per-user disk cache of machine code. A missing or damaged entry is compiled again."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from autotune.compiler.codegen.binary import Binary, Grid
from autotune.compiler.ir.extents import Extent, Quotient, Symbol, polynomial, terms_of
from autotune.compiler.ir.fingerprint import fingerprint
from autotune.compiler.ir.loopir import Chunks

MAX_BYTES = 128 << 20  # about 15,000 kernels
SHARDS = 16  # folders that divide MAX_BYTES evenly, so that an eviction looks at few files
BLOCK_BYTES = 4096  # the disk space that the smallest file takes
_CLASSES: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (Grid, Chunks, Symbol, Quotient)},
    "Extent": lambda terms: polynomial(dict(terms)),
}


def cached(inputs: tuple[object, ...], make: Callable[[], Binary]) -> Binary:
    """The result of `make`, which may depend only on `inputs` and the compiler's own source."""
    key = fingerprint((inputs, compiler_version()))
    try:
        path = _shard(key) / key
    except (OSError, RuntimeError) as error:  # the second is for a user with no home
        _warn_once(error)
        return make()
    with suppress(OSError):
        if binary := _decoded(key, path.read_bytes()):
            with suppress(OSError):  # eviction removes the least recently used first
                os.utime(path)
            return binary
    binary = make()
    try:
        _store(path, _encoded(key, binary))
    except OSError as error:
        _warn_once(error)
    return binary


@functools.cache
def compiler_version() -> str:
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(path for path in root.rglob("*.*") if path.suffix in (".py", ".ll")):
        digest.update(path.read_bytes())
    return f"{digest.hexdigest()} {llvmlite.__version__} {llvm.llvm_version_info}"


def _shard(key: str) -> Path:
    given = os.environ.get("AUTOTUNE_CACHE_DIR")
    root = Path(given or platformdirs.user_cache_dir("autotune")).expanduser() / "code"
    root.mkdir(0o700, parents=True, exist_ok=True)
    facts = root.stat()
    if facts.st_uid != os.geteuid() or facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"other users can write to {root}, and what it holds is run")
    return root / f"{int(key[:2], 16) % SHARDS:x}"


def _store(path: Path, data: bytes) -> None:
    path.parent.mkdir(0o700, exist_ok=True)
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    draft.write_bytes(data)
    draft.replace(path)
    entries = []
    for entry in os.scandir(path.parent):
        with suppress(FileNotFoundError):  # another process is evicting too
            entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    room = MAX_BYTES // SHARDS
    for _, size, name in sorted(entries, reverse=True):
        if (room := room - max(size, BLOCK_BYTES)) < 0:
            Path(name).unlink(missing_ok=True)


def _encoded(key: str, binary: Binary) -> bytes:
    """A line with a checksum, a line of JSON, and the code."""
    facts = json.dumps(vars(binary) | {"code": None}, default=_as_object)
    body = b"%b\n%b" % (facts.encode(), binary.code)
    return b"%b\n%b" % (_checksum(key, body), body)


def _decoded(key: str, data: bytes) -> Binary | None:
    checksum, _, body = data.partition(b"\n")
    if checksum != _checksum(key, body):
        return None
    heading, _, code = body.partition(b"\n")
    return Binary(**json.loads(heading, object_hook=_from_object) | {"code": code})


def _as_object(value: Any) -> dict[str, Any]:
    fields = {"terms": terms_of(value)} if isinstance(value, Extent) else vars(value)
    return {"class": type(value).__name__, **fields}


def _from_object(fields: dict[str, Any]) -> Any:
    def tupled(value: Any) -> Any:
        return tuple(map(tupled, value)) if isinstance(value, list) else value

    make = _CLASSES.get(fields.pop("class", None), dict)
    return make(**{name: tupled(value) for name, value in fields.items()})


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()


def _warn_once(error: Exception) -> None:
    if not _warned:
        import logging

        _warned.append(True)
        logging.getLogger("autotune").warning(
            "autotune cannot keep its kernels on disk, so each process compiles them again: %s. "
            "Set AUTOTUNE_CACHE_DIR to a folder of your own.",
            error,
        )


_warned: list[bool] = []
