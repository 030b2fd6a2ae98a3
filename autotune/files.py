"""Writing a file so that no reader, crash or full disk ever leaves half of it."""

import os
from pathlib import Path

from autotune.compiler.errors import Error


class WriteError(Error, OSError):
    """A file cannot be written."""


def write_whole(path: Path, data: bytes) -> None:
    real = path.resolve()  # a link stays one
    draft = real.with_name(f".{os.urandom(8).hex()}.draft")
    try:
        if path.exists() and not path.is_file():  # such as a pipe, which cannot be replaced
            path.write_bytes(data)
            return
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(real)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise WriteError(f"cannot write {str(path)!r}: {error.strerror}.") from None
