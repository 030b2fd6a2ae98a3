"""Microbenchmarks that only read, copy, multiply-add or launch. The roofline is built on them."""

import numpy as np

from autotune.compiler.ir.definition import Definition, Input, compute, reduction
from autotune.compiler.ir.dtypes import Array, ArrayType, DType
from autotune.compiler.ir.expr import Const, Dot, Index, Var, multiply_add
from autotune.compiler.ir.loopir import Assign, Buffer, For, Load, Program, Scope
from autotune.compiler.ir.reducers.folds import folding
from autotune.compiler.lowering import lower
from autotune.compiler.schedule import Schedule
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.targets.dot_products import DotProduct
from autotune.search_space.built_in import template_for

FMA_ACCUMULATORS = 12  # two pipes with a latency of up to six cycles
GPU_THREADS = 256
EVICTION_FACTOR = 3  # times the last cache, since not every line that is read replaces an old one
MAX_EVICTION_BYTES = 512 << 20


def reader(words: int, target: Target, **choices: int) -> Program:
    """Reads `words` u32. The schedule is the default, except for the knobs in `choices`."""
    source = Input("x", ArrayType(DType.u32, (words,)))
    bits = folding("bits", Const(0, DType.u32), lambda a, b: a | b, exact=True)
    seen = reduction("T", [1], [words], bits, lambda _, k: (source[k],))
    template = template_for(
        Definition((source,), (compute("seen", [1], seen.__getitem__),)), target
    )
    return lower(template.plan(template.space.adopt(choices)))


def evictor(target: Target, cache_bytes: int) -> tuple[Program, list[Array]]:
    """A program that leaves nothing else in a cache of this size, and its arguments."""
    # It only reads, because dirty lines would be written back during the timing.
    words = np.ones(min(EVICTION_FACTOR * cache_bytes, MAX_EVICTION_BYTES) // 4, np.uint32)
    return reader(words.size, target), [words, np.empty(1, np.uint32)]


def copier(words: int, target: Target) -> Program:
    """Copies `words` u32. The count must be a multiple of four."""
    source = Input("x", ArrayType(DType.u32, (words,)))
    s = Schedule(Definition((source,), (compute("copy", [words], source.__getitem__),)))
    stage = s.output
    if isinstance(target, CpuTarget):
        tasks, _, unrolled, lanes = stage.split(stage.kept[0], 1024, 4, target.vector_bytes // 4)
        stage.parallel(tasks)
    else:
        blocks, unrolled, threads, lanes = stage.split(stage.kept[0], 2, GPU_THREADS, 4)
        stage.bind(blocks, "block")
        stage.bind(threads, "thread.x")
    stage.unroll(unrolled)
    stage.vectorize(lanes)
    return lower(s.plan)


def fma_loop(target: Target, iterations: int, row: DotProduct | None = None) -> tuple[Program, int]:
    """A loop of independent multiply-adds on the whole device, and its count of operations.

    They are of f32, or else the dot products `row`.
    """
    dtype = row.sums if row else DType.f32
    if isinstance(target, CpuTarget):
        tasks, threads, lanes = target.threads, None, target.vector_bytes // 4
        worker, workers = Index.of("task"), tasks
    else:
        tasks, threads, lanes = 4 * target.processors, (GPU_THREADS, 1), 4
        worker, workers = (
            Index.of("thread.x").plus(Index.of("task"), GPU_THREADS),
            tasks * GPU_THREADS,
        )
    cells = Buffer("cells", dtype, workers * FMA_ACCUMULATORS * lanes, Scope.OUTPUT)
    mine = Index().plus(worker, FMA_ACCUMULATORS * lanes)
    places = tuple(Load(cells, mine.plus(c * lanes), lanes, lanes) for c in range(FMA_ACCUMULATORS))
    accumulators = tuple(Var(f"chain{c}", dtype, lanes) for c in range(FMA_ACCUMULATORS))
    # Each dot product reads the next sum, or LLVM would compute them all once, before the loop.
    factors = zip(accumulators, accumulators[1:] + accumulators[:1], strict=True)
    after = (
        Dot(row.name, (other, Const(3, dtype), own), dtype, lanes)
        if row
        else multiply_add(own, 0.75, 0.75)
        for own, other in factors
    )
    step = Assign(accumulators, tuple(after))
    body = (
        Assign(accumulators, places),
        For(Var("turn"), Index(iterations), body=(step,)),
        Assign(places, accumulators),
    )
    program = Program(
        (cells,), (For(Var("task"), Index(tasks), True, body, threads),), bool(threads)
    )
    return program, 2 * iterations * cells.length * (row.depth if row else 1)


def empty_program(target: Target) -> Program:
    """Does nothing, on every thread of a CPU or on one block of a GPU."""
    unused = Buffer("unused", DType.f32, 1, Scope.OUTPUT)
    tasks, threads = (target.threads, None) if isinstance(target, CpuTarget) else (1, (1, 1))
    return Program((unused,), (For(Var("task"), Index(tasks), True, (), threads),), bool(threads))
