"""A compiled kernel as a value, which can travel between processes."""

from dataclasses import dataclass

from autotune.compiler.loopir import For

ENTRY = "kernel"


@dataclass(frozen=True)
class Binary:
    code: bytes  # an object file, or PTX
    workspace_bytes: int
    outputs: int = 1  # the last so many arguments
    batched: bool = False  # the argument before them is the number of rows
    # For a GPU: each launch with no body, the chips, and the entries by alignment.
    launches: tuple[For, ...] = ()
    architecture: int = 0
    entries: tuple[str, ...] = ()
    packed: tuple[tuple[int, int], ...] = ()  # each input that the code takes packed, and its bytes


def packer_name(place: int) -> str:
    """Of the kernel that packs an input. It takes that and its result, and no workspace."""
    return f"pack{place}"
