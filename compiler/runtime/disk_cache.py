"""A per-user folder of entries that can be made again. The least recently used are deleted."""

from __future__ import annotations

import functools
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

BLOCK_BYTES = 4096  # the disk space that the smallest file takes


class DiskCache:
    """Its methods raise OSError if the folder cannot be used. See `warning_on_failure`."""

    def __init__(self, name: str, max_bytes: int, shards: int = 1) -> None:
        """`shards` are folders that divide the bytes evenly, so an eviction looks at few files."""
        self._name, self.max_bytes, self._shards = name, max_bytes, shards

    def path(self, key: str) -> Path:
        """Of the entry for a key in hexadecimal, which now counts as used."""
        given = os.environ.get("AUTOTUNE_CACHE_DIR")
        try:
            root = Path(given or platformdirs.user_cache_dir("autotune")).expanduser() / self._name
        except RuntimeError as error:  # the user has no home
            raise OSError(error) from None
        root.mkdir(0o700, parents=True, exist_ok=True)
        facts = root.stat()
        if facts.st_uid != os.geteuid():
            raise PermissionError(f"{root} belongs to another user, and what it holds is run")
        if facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"other users can write to {root}, and what it holds is run")
        path = root / f"{int(key[:2], 16) % self._shards:x}" / key
        with suppress(OSError):
            os.utime(path)
        return path

    def read(self, key: str) -> bytes | None:
        """What `write` stored, unless that is missing or damaged."""
        with suppress(OSError):
            checksum, _, body = self.path(key).read_bytes().partition(b"\n")
            return body if checksum == _checksum(key, body) else None
        return None

    def write(self, key: str, body: bytes) -> None:
        write_atomically(path := self.path(key), b"%b\n%b" % (_checksum(key, body), body))
        entries = []
        for entry in os.scandir(path.parent):
            with suppress(FileNotFoundError):  # another process is evicting too
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        room = self.max_bytes // self._shards
        for _, size, name in sorted(entries, reverse=True):
            if (room := room - max(size, BLOCK_BYTES)) < 0:
                Path(name).unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    path.parent.mkdir(0o700, exist_ok=True)
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def warning_on_failure() -> Iterator[None]:
    """A cache that cannot be written costs only time, so a process says so once and goes on."""
    try:
        yield
    except OSError as error:
        if not _warned:
            import logging

            _warned.append(True)
            logging.getLogger("autotune").warning(
                "autotune cannot keep its kernels on disk, so each process compiles them again: "
                "%s. Set AUTOTUNE_CACHE_DIR to a folder of your own.",
                error,
            )


@functools.cache
def source_digest(folder: Path) -> str:
    """Of the source files in a package, since an entry holds only for the code that made it."""
    digest = hashlib.sha256()
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".ll"))):
            with open(os.path.join(parent, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()


_warned: list[bool] = []
