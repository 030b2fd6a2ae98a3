"""The machine's limits, measured with kernels that do nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.compiler.definition import Definition, Input, compute, reduction
from autotune.compiler.dtypes import Array, ArrayType, DType
from autotune.compiler.expr import Const, Index, Var, multiply_add
from autotune.compiler.loopir import Assign, Buffer, For, Load, Program, Scope
from autotune.compiler.lowering import lower
from autotune.compiler.operators.reducers import folding
from autotune.compiler.pipeline import compile_program
from autotune.compiler.runtime.loader import load
from autotune.compiler.schedule import Schedule
from autotune.compiler.target import Target
from autotune.measure.timer import Run, Timer, Timing
from autotune.search_space.templates import template_for

# Which of these reads fastest depends on the machine and on the size.
READERS = ({"streams": 1}, {"streams": 4}, {"streams": 8}, {"streams": 4, "prefetch": 1024})
FMA_TURNS = 1 << 16
FMA_CHAINS = 12  # two pipes with a latency of up to six cycles


@dataclass(frozen=True)
class Ceilings:
    """Bandwidths hold for arrays of the size that they were measured at."""

    read_bytes_per_second: float
    copy_bytes_per_second: float  # counting both the read and the write
    fma_flops: float  # f32, on all threads
    launch_seconds: float  # of an empty kernel that calls on every thread

    def seconds_to_move(self, read: int, written: int) -> float:
        """The least time for a kernel that reads and writes so many bytes."""
        return read / self.read_bytes_per_second + written / self.copy_bytes_per_second


def measure_ceilings(
    data: Array, target: Target, timer: Timer, beside: Sequence[Run] = ()
) -> tuple[Ceilings, list[Timing]]:
    """The ceilings at the size of `data`. The runs `beside` take turns with the reading."""
    raw = data.reshape(-1).view(np.uint8) if data.size else np.zeros(1, np.uint8)
    readers = [reader(raw, target, **choices) for choices in READERS]
    timings = timer.contest([*beside, *readers])
    half = (raw.size + 1) // 2
    fma, flops = _multiplier(target)
    ceilings = Ceilings(
        read_bytes_per_second=raw.size / min(timing.seconds for timing in timings[len(beside) :]),
        copy_bytes_per_second=2 * half / timer.time(_copier(raw[:half], target)).seconds,
        fma_flops=flops / Timer().time(fma).seconds,
        launch_seconds=Timer().time(_launcher(target)).seconds,
    )
    return ceilings, timings[: len(beside)]


def reader(data: Array, target: Target, **choices: int) -> Run:
    """A run that reads every byte of `data`."""
    source = Input("x", ArrayType.of(data))
    bits = folding("bits", Const(0, DType.u8), lambda a, b: a | b, exact=True)
    seen = reduction("T", [1], data.shape, bits, lambda _, k: (source[k],))
    template = template_for(Definition((source,), compute("seen", [1], seen.__getitem__)), target)
    config = template.space.refit(template.space.default | choices) or template.space.default
    return _bound(lower(template.plan(config)), target, data, np.empty(1, np.uint8))


def _copier(data: Array, target: Target) -> Run:
    source = Input("x", ArrayType.of(data))
    s = Schedule(Definition((source,), compute("copy", data.shape, source.__getitem__)))
    tasks, _, copies, lanes = s.output.split(s.output.kept[0], 1024, 4, target.vector_bytes)
    s.output.parallel(tasks)
    s.output.unroll(copies)
    s.output.vectorize(lanes)
    return _bound(lower(s.plan), target, data, np.empty_like(data))


def _multiplier(target: Target) -> tuple[Run, int]:
    """A run of independent multiply-adds on every thread, and how many operations it does."""
    lanes = target.vector_bytes // DType.f32.size
    each = FMA_CHAINS * lanes
    cells = Buffer("cells", DType.f32, target.threads * each, Scope.OUTPUT)
    mine = Index().plus(Index.of("task"), each)
    places = tuple(Load(cells, mine.plus(c * lanes), lanes, lanes) for c in range(FMA_CHAINS))
    chains = tuple(Var(f"chain{c}", DType.f32, lanes) for c in range(FMA_CHAINS))
    turn = Assign(chains, tuple(multiply_add(chain, 0.75, 0.75) for chain in chains))
    turns = For(Var("turn"), Index(FMA_TURNS), body=(turn,))
    body = (Assign(chains, places), turns, Assign(places, chains))
    program = Program((cells,), (For(Var("task"), Index(target.threads), True, body),))
    return _bound(program, target, np.ones(cells.length, np.float32)), 2 * FMA_TURNS * cells.length


def _launcher(target: Target) -> Run:
    unused = Buffer("unused", DType.u8, 1, Scope.OUTPUT)
    program = Program((unused,), (For(Var("task"), Index(target.threads), True),))
    return _bound(program, target, np.empty(1, np.uint8))


def _bound(program: Program, target: Target, *arrays: Array) -> Run:
    loaded = load(compile_program(program, target), target.threads)
    return lambda: loaded.call(*arrays)
