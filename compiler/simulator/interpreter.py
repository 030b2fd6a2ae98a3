"""Interprets a GPU program with NumPy, a block at a time, all of its threads together.

It checks results where there is no GPU, and says nothing about time. Every value is an array with
a row for each thread and a column for each lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from autotune.compiler.ir.dtypes import Array
from autotune.compiler.ir.expr import TIMES, Const, Dot, Expr, Index, Op, Var, name_of, where
from autotune.compiler.ir.extents import Atom, evaluated, polynomial
from autotune.compiler.ir.loopir import (
    SIZES,
    WARP,
    Assign,
    Await,
    Barrier,
    Block,
    Buffer,
    Copy,
    For,
    If,
    Intrinsic,
    Last,
    Let,
    Load,
    Program,
    Ramp,
    Scope,
    Shuffle,
)
from autotune.compiler.ir.primitives import PRIMITIVES
from autotune.compiler.simulator.hazards import Accessor, Memory, SimulationError
from autotune.compiler.simulator.warps import execute, load_fragments
from autotune.compiler.targets.dot_products import DOT_PRODUCTS
from autotune.compiler.targets.instructions import INSTRUCTIONS

_OPERATIONS: dict[str, Callable[..., Any]] = {n: p.numpy for n, p in PRIMITIVES.items()} | {
    "div": lambda a, b: a / b if a.dtype.kind == "f" else a // b,
    "multiply_add": lambda a, b, c: a.astype(np.float64) * b + c,
    "any_lane": lambda a: a.any(axis=1, keepdims=True),
    "pack": lambda *lanes: np.hstack(np.broadcast_arrays(*lanes)),
}


def simulate(program: Program, arrays: Sequence[Array], seed: int = 0) -> None:
    """Run `program` on its arguments. Blocks run in an order that `seed` shuffles."""
    memories = {
        buffer: Memory(buffer, array.reshape(-1).view(buffer.dtype.numpy))
        for buffer, array in zip(program.arguments, arrays, strict=True)
    }
    for table in (buffer for buffer in program.buffers(Scope.INPUT) if buffer.data):
        memories[table] = Memory(table, np.frombuffer(table.data, table.dtype.numpy))
    memories |= {buffer: Memory(buffer) for buffer in program.buffers(Scope.WORKSPACE)}
    given: list[int] = next(
        (m.data.tolist() for buffer, m in memories.items() if buffer.name == SIZES), []
    )
    sizes = dict(zip(program.symbols, given, strict=True))
    atoms: tuple[Atom, ...] = (*program.symbols, *program.quotients)
    named = {name_of(a): np.array([[evaluated(polynomial({(a,): 1}), sizes)]]) for a in atoms}
    for launch in program.launches:
        _launch(launch, memories, seed, launch.count(sizes), named)
    for output, elements in zip(program.outputs, program.output_elements, strict=False):
        memories[output].check_complete(evaluated(elements, sizes))


def _launch(
    launch: For, memories: dict[Buffer, Memory], seed: int, blocks: int, sizes: dict[str, Array]
) -> None:
    arrivals: dict[tuple[Buffer, int], list[int]] = {}
    with np.errstate(all="ignore"):
        for number in np.random.default_rng(seed).permutation(blocks):
            block = _Block(launch, int(number), dict(memories), arrivals)
            block.values |= sizes
            block.run(launch.body, np.ones(block.size, bool))
    if arrivals:
        (counters, _), arrived = next(iter(arrivals.items()))
        raise SimulationError(
            f"{counters.name} stays at {len(arrived)}, so the next launch would fail"
        )
    for memory in memories.values():
        memory.settle()


class _Block:
    def __init__(
        self,
        launch: For,
        number: int,
        memories: dict[Buffer, Memory],
        arrivals: dict[tuple[Buffer, int], list[int]],
    ) -> None:
        assert launch.threads
        self.number, self.memories, self.arrivals = number, memories, arrivals
        width, height = launch.threads
        self.size = width * height
        self.threads = np.arange(self.size)
        y, x = np.divmod(self.threads[:, None], width)
        self.values: dict[str, Array] = {"thread.x": x, "thread.y": y}
        self.values[launch.var.name] = np.array([[number]])
        self.assigned: dict[str, Array] = {}  # for each register, the threads that have set it
        self.visible = [number]  # the blocks whose stores this one may read
        self.barriers = 0
        self.groups: list[list[tuple[Memory, Array, Accessor, Array]]] = [[]]  # copies in flight

    def run(self, block: Block, active: Array) -> None:
        if not active.any():
            return
        for statement in block:
            match statement:
                case Let(var, value):
                    self.values[var.name] = self._widened(self._value(value, active), var)
                case Assign(places, values):
                    results = [self._value(value, active) for value in values]
                    for place, result in zip(places, results, strict=True):
                        self._store(place, self._widened(result, place), active)
                case For(var, extent, False, body):
                    trip_count = self._value(extent, active)[:, 0]
                    for iteration in range(trip_count.max()):
                        self.values[var.name] = np.array([[iteration]])
                        self.run(body, active & (iteration < trip_count))
                case If(condition, body):
                    self.run(body, active & self._value(condition, active)[:, 0])
                case Copy(place, source, wanted):
                    loaded = self._widened(self._value(where(wanted, source, 0), active), source)
                    copied = np.ascontiguousarray(loaded).view(place.dtype.numpy)
                    memory, cells, accessor = self._access(place, active)
                    memory.start_copy(cells, accessor)
                    self.groups[-1].append((memory, cells, accessor, copied[active]))
                case Await(pending):
                    self._await(pending, active)
                case Barrier():
                    self._barrier(active)
                case Last(counter, count, body):
                    self._barrier(active)
                    key = (counter.buffer, int(self._value(counter.index, active)[0, 0]))
                    self.memories[counter.buffer].check_bounds(np.array([key[1]]))
                    self.arrivals.setdefault(key, []).append(self.number)
                    if len(self.arrivals[key]) == count:
                        self.visible = self.arrivals.pop(key)
                        self.run(body, active)

    def _barrier(self, active: Array) -> None:
        if not active.all():
            raise SimulationError(
                f"divergent barrier: {active.sum()} of block {self.number}'s {self.size} threads "
                "reach it"
            )
        self.barriers += 1

    def _await(self, pending: int, active: Array) -> None:
        if not active.all():
            raise SimulationError("divergent wait: the threads' groups of copies would differ")
        while len(self.groups) > pending:
            for memory, places, accessor, values in self.groups.pop(0):
                memory.write(places, replace(accessor, barriers=self.barriers), values)
        self.groups.append([])

    def _widened(self, value: Array, like: Expr) -> Array:
        return value if value.shape[1] == like.lanes else value.repeat(like.lanes, axis=1)

    def _value(self, expr: Expr, active: Array) -> Array:
        match expr:
            case Const(value, dtype):
                return np.array([[value]], dtype.numpy)
            case Var(name):
                unset = name in self.assigned and (active & ~self.assigned[name]).any()
                if unset or name not in self.values:
                    raise SimulationError(f"uninitialised read of register {name}")
                return self.values[name]
            case Index(offset, terms):
                total = np.array([[offset]])
                for name, factor in terms:
                    total = (
                        total + reduce(mul, (self.values[x] for x in name.split(TIMES))) * factor
                    )
                return total
            case Op("exchange", (distance, value)):
                steps, values = self._value(distance, active)[:, 0], self._of_warps(value, active)
                if (steps >= min(self.size, WARP)).any():
                    raise SimulationError("divergent shuffle: it reaches outside its warp")
                return np.asarray(values[self.threads ^ steps])
            case Op("squares" | "turned_squares" as name, (lines,)):
                return load_fragments(self._of_warps(lines, active), transposed=name != "squares")
            case Intrinsic(name, args):
                return execute(INSTRUCTIONS[name], *(self._of_warps(arg, active) for arg in args))
            case Dot(name, args):
                return DOT_PRODUCTS[name].numpy(*(self._value(arg, active) for arg in args))
            case Op("bits", (value,), dtype):
                whole_rows = np.ascontiguousarray(self._widened(self._value(value, active), value))
                return whole_rows.view(dtype.numpy)
            case Op("any_thread", (value,)):
                warps = self._of_warps(value, active).reshape(-1, min(self.size, WARP))
                return warps.any(axis=1).repeat(warps.shape[1])[:, None]
            case Op(name, args, dtype):
                result = _OPERATIONS[name](*(self._value(arg, active) for arg in args))
                return np.asarray(result).astype(dtype.numpy, copy=False)
            case Ramp(start, stride, lanes, dtype):
                return (self._value(start, active) + stride * np.arange(lanes)).astype(dtype.numpy)
            case Shuffle(sources, picks):
                whole = np.broadcast_arrays(*(self._value(source, active) for source in sources))
                return np.hstack(whole)[:, picks]
            case Load():
                result = np.zeros((self.size, expr.lanes), expr.dtype.numpy)
                memory, places, accessor = self._access(expr, active)
                result[active, : places.shape[1]] = memory.read(places, accessor)
                return result
        raise AssertionError(f"{expr} is not loop IR")

    def _of_warps(self, expr: Expr, active: Array) -> Array:
        """Every thread's value, for an operation that whole warps take part in."""
        warps = active.reshape(-1, min(self.size, WARP))
        if (warps.any(axis=1) != warps.all(axis=1)).any():
            raise SimulationError("divergent shuffle: it needs every thread of one warp")
        return np.broadcast_to(self._value(expr, active), (self.size, expr.lanes))

    def _store(self, place: Expr, value: Array, active: Array) -> None:
        if isinstance(place, Var):
            before = self.values.get(place.name, value)
            self.values[place.name] = np.where(active[:, None], value, before)
            self.assigned[place.name] = active | self.assigned.get(place.name, False)
        elif isinstance(place, Load):
            memory, places, accessor = self._access(place, active)
            values = np.broadcast_to(value, (self.size, place.lanes))[active, : places.shape[1]]
            memory.write(places, accessor, values)

    def _access(self, load: Load, active: Array) -> tuple[Memory, Array, Accessor]:
        buffer, private = load.buffer, load.buffer.scope is Scope.LOCAL
        if buffer not in self.memories:
            self.memories[buffer] = Memory(buffer, copies=self.size if private else 1)
        starts = np.broadcast_to(self._value(load.index, active), (self.size, 1))[active]
        stride = int(self._value(Index().plus(load.stride), active)[0, 0])
        count = int(self._value(load.count, active).max()) if load.count else load.active
        places, threads = starts + stride * np.arange(count), self.threads[active, None]
        self.memories[buffer].check_bounds(places)
        accessor = Accessor(self.number, self.barriers, threads, self.visible)
        if private:  # each thread has its own copy of the buffer
            places = places + threads * buffer.length
        return self.memories[buffer], places, accessor
