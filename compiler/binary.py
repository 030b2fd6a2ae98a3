"""A compiled kernel as a value, which can travel between processes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Binary:
    code: bytes  # an object file, or PTX
    workspace_bytes: int
    # For a GPU: how to launch it, on which chips, and its aligned and perhaps unaligned entry.
    blocks: int = 0
    threads: tuple[int, int] = (1, 1)
    architecture: int = 0
    entries: tuple[str, ...] = ()
