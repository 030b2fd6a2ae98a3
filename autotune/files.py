"""Writing a file so that no reader, crash or full disk ever leaves half of it."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from autotune.compiler.errors import Error


class WriteError(Error, OSError):
    """A file cannot be written."""


def write_whole(path: Path, data: bytes) -> None:
    """Write atomically. A replaced file keeps its mode, and its owner and group where allowed."""
    write_together({path: data})


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Write each file whole, and replace none of them until all have been written."""
    with ExitStack() as stack:
        for path, data in contents.items():
            stack.enter_context(_drafted(path, data))


@contextmanager
def _drafted(path: Path, data: bytes) -> Iterator[None]:
    """Write a draft, which takes the file's place if the block ends without an error."""
    try:
        try:
            old = path.stat()
        except FileNotFoundError:
            old = None
        if old and not stat.S_ISREG(old.st_mode):  # such as a pipe, which cannot be replaced
            path.write_bytes(data)
            yield
            return
        real = path.resolve()  # so that a symbolic link stays one
        draft = real.with_name(f".{os.urandom(8).hex()}.draft")
        try:
            _write_new(draft, data, old)
            yield
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
    except WriteError:  # another file's
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise WriteError(f"cannot write {str(path)!r}: {cause}.") from None


def _write_new(draft: Path, data: bytes, old: os.stat_result | None) -> None:
    mode = 0o600 if old else 0o666  # the old file may be private
    with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
        file.write(data)
        file.flush()
        if old:
            _copy_permissions(old, file.fileno())
        os.fsync(file.fileno())


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    """Only root may change the owner, and only a member the group. FAT has neither, nor modes."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
