"""A compiled kernel as a value, which can travel between processes."""

import math
from dataclasses import dataclass

from autotune.compiler.ir.extents import Sizes, Symbol
from autotune.compiler.ir.loopir import Chunks

ENTRY = "kernel"


@dataclass(frozen=True)
class Grid:
    """The shape of one GPU launch."""

    blocks: int  # for each combination of the dynamic axes' chunks
    threads: tuple[int, int]
    chunks: tuple[Chunks, ...] = ()
    dynamic_shared_bytes: int = 0

    def count(self, sizes: Sizes) -> int:
        """The number of blocks in a call with these sizes."""
        return self.blocks * math.prod(axis.count(sizes) for axis in self.chunks)


@dataclass(frozen=True)
class Binary:
    code: bytes  # an object file, or PTX
    workspace_bytes: int
    outputs: int = 1  # how many of the last arguments are outputs
    symbols: tuple[Symbol, ...] = ()  # the argument before the outputs has their sizes
    # For a GPU: the launches, the SM version, and the entry points (aligned and unaligned).
    launches: tuple[Grid, ...] = ()
    architecture: int = 0
    entries: tuple[str, ...] = ()
    packed: tuple[tuple[int, int], ...] = ()  # (position, bytes) of each prepacked input


def entry_name(entry: str, launch: int) -> str:
    return f"{entry}{launch or ''}"


def packer_name(place: int) -> str:
    """The name of the kernel that packs an input.

    It takes the input and the result, no workspace.
    """
    return f"pack{place}"
