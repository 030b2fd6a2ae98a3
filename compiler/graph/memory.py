"""Memory planning for a sequence of kernels. Buffers that are never live together share memory."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

from autotune.compiler.graph import ir

ALIGNMENT = 256  # a GPU's own, and a multiple of any cache line


@dataclass(eq=False)
class Buffer:
    """A kernel's result. It has a place in the arena, unless it outlives the run."""

    type: Any
    born: int
    last_read: int
    start: int | None = None


class MemoryPlan:
    """A *place* is a buffer, a parameter, a constant, a tuple of places, or a `Let` at load."""

    def __init__(self, function: ir.Function, at_load: Container[ir.Atom] = ()) -> None:
        places: dict[ir.Atom, Any] = {}
        self.kernels: list[tuple[ir.Let, list[Any]]] = []  # with their inputs, and then results
        buffers: list[Buffer] = []
        for step, let in enumerate(ir.lets(function.body)):
            value, args = let.value, [places.get(arg, arg) for arg in let.value.args]
            if isinstance(value, ir.Fused) and let.var in at_load:
                places[let.var] = let
            elif isinstance(value, ir.Fused):
                types = getattr(let.var.type, "items", [let.var.type])
                results = tuple(Buffer(own, step, step) for own in types)
                for buffer in _buffers(tuple(args)):
                    buffer.last_read = step
                self.kernels.append((let, [*args, *results]))
                places[let.var] = results if isinstance(let.var.type, ir.TupleType) else results[0]
                buffers += results
            elif isinstance(value, ir.Item):
                places[let.var] = args[0][value.place]
            else:  # a reshape is its operand
                places[let.var] = tuple(args) if isinstance(value, ir.Tuple) else args[0]
        self.result = places[function.body.result]
        self.kept = list(dict.fromkeys(_buffers(self.result)))
        self.arena_bytes = _packed([each for each in buffers if each not in self.kept])


def _buffers(place: Any) -> Iterator[Buffer]:
    if isinstance(place, tuple):
        yield from (buffer for item in place for buffer in _buffers(item))
    elif isinstance(place, Buffer):
        yield place


def _packed(buffers: list[Buffer]) -> int:
    """Put each buffer in the lowest gap, which is likeliest to be cached. Returns the total."""
    live: list[tuple[int, int, int]] = []  # start, end, last read
    total = 0
    for buffer in buffers:
        live, start = sorted(own for own in live if own[2] >= buffer.born), 0
        size = -(-buffer.type.largest.nbytes // ALIGNMENT) * ALIGNMENT
        for other, end, _ in live:
            if start + size <= other:
                break
            start = end
        live.append((start, start + size, buffer.last_read))
        buffer.start, total = start, max(total, start + size)
    return total
