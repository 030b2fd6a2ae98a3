"""Simulated memory that remembers who touched each element, and so can report hazards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.compiler.errors import Error
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.ir.loopir import Buffer, Scope

NOBODY, SEVERAL = -1, -2


class SimulationError(Error, RuntimeError):
    """A simulated kernel did something that has no defined result on a GPU."""


@dataclass(frozen=True)
class Accessor:
    """The threads of a block that make one access."""

    block: int
    barriers: int  # barriers that the block has passed; a barrier orders accesses
    threads: Array  # a column of thread ids, one for each row of the accessed indices
    visible: Sequence[int]  # this block, and those that an atomic counter has ordered before it


class Memory:
    def __init__(self, buffer: Buffer, data: Array | None = None, copies: int = 1) -> None:
        self.buffer, self.length = buffer, buffer.length if data is None else len(data)
        size = self.length * copies
        self.read_only = buffer.scope in (Scope.INPUT, Scope.SCALARS)
        self.data = np.zeros(size, buffer.dtype.numpy) if data is None else data
        # The last write (block, barriers, thread) and the reads since (barriers, thread).
        marks = np.full((5, 0 if self.read_only else size), NOBODY, np.int32)
        self.write_block, self.write_time, self.writer, self.read_time, self.reader = marks

    def check_bounds(self, places: Array) -> None:
        if places.min() < 0 or places.max() >= self.length:
            outside = (places < 0) | (places >= self.length)
            self._refuse(outside, places, f"out-of-bounds access (length {self.length})")

    def check_complete(self, elements: int) -> None:
        """A model's array has room for the largest sizes, so only its start may be the output."""
        places = np.arange(self.writer.size)
        self._refuse((self.writer == NOBODY) & (places < elements), places, "no thread writes")
        self._refuse((self.writer != NOBODY) & (places >= elements), places, "write past the end")

    def settle(self) -> None:
        """A launch has ended, so every later block sees what it stored."""
        self.write_block[:], self.read_time[:] = NOBODY, NOBODY

    def read(self, places: Array, accessor: Accessor) -> Array:
        if not self.read_only:
            self._refuse(self.writer[places] == NOBODY, places, "uninitialised read")
            self._after_writes(places, accessor, "read")
            others = (self.read_time[places] == accessor.barriers) & (
                self.reader[places] != accessor.threads
            )
            self.read_time[places], self.reader[places] = accessor.barriers, accessor.threads
            self.reader[places[others | (self.reader[places] != accessor.threads)]] = SEVERAL
        return np.asarray(self.data[places])

    def write(self, places: Array, accessor: Accessor, values: Array) -> None:
        if self.read_only:
            self._refuse(np.ones_like(places, bool), places, "write to an input")
        self._after_writes(places, accessor, "write")
        read = (self.read_time[places] == accessor.barriers) & (
            self.reader[places] != accessor.threads
        )
        self._refuse(read, places, "race: a write with no barrier after another thread's read")
        self.data[places], self.writer[places] = values, accessor.threads
        self.write_block[places], self.write_time[places] = accessor.block, accessor.barriers
        self._refuse(
            self.writer[places] != accessor.threads, places, "race: two threads write at once"
        )

    def start_copy(self, places: Array, accessor: Accessor) -> None:
        """Start an asynchronous copy. It races like a write, but its data cannot be read yet."""
        self.write(places, accessor, self.data[places])
        self.writer[places], self.write_block[places] = NOBODY, NOBODY

    def _after_writes(self, places: Array, accessor: Accessor, access: str) -> None:
        blocks = self.write_block[places]
        foreign = (blocks != accessor.block) & (blocks != NOBODY)
        if foreign.any():
            unseen = foreign & ~np.isin(blocks, accessor.visible)
            fault = f"race: a {access} with no atomic counter after another block's write"
            self._refuse(unseen, places, fault)
        recent = (blocks == accessor.block) & (self.write_time[places] == accessor.barriers)
        racing = recent & (self.writer[places] != accessor.threads)
        self._refuse(
            racing, places, f"race: a {access} with no barrier after another thread's write"
        )

    def _refuse(self, faulty: Array, places: Array, fault: str) -> None:
        if faulty.any():
            raise SimulationError(f"{fault}: {self.buffer.name}[{places[faulty][0]}]")
