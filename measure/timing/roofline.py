"""The machine's limits, measured with kernels that do nothing else."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.dtypes import Array, DType
from autotune.compiler.ir.expr import Op, nodes
from autotune.compiler.targets import dot_products_of
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.targets.dot_products import DOT_PRODUCTS, DotProduct
from autotune.compiler.transforms.dot_products import match
from autotune.compiler.workloads.workload import Workload
from autotune.measure.timing.microbenchmarks import copier, empty_program, fma_loop, reader
from autotune.measure.timing.runner import DeviceRunner
from autotune.measure.timing.timer import Run, Timer, Timing
from autotune.search_space.rules.simplify import simplified, with_contractions_exposed

CPU_READERS = (*({"T.streams": n} for n in (1, 4, 8)), {"T.streams": 4, "seen.prefetch": 1024})
GPU_READERS = ({"T.parts": 512}, {"T.parts": 256}, {"T.parts": 1024, "T.unroll": 8})
MEMORY, ARITHMETIC = "memory bandwidth", "f32 multiply-add rate"  # what sets a ceiling
INTEGER = "integer dot product rate"
FMA_ITERATIONS, FMA_TRIES = 1 << 14, 3
MAX_REUSE = 8  # operations for each element moved; a 3x3 pooling has up to 4.5, a matmul hundreds


@dataclass(frozen=True)
class Roofline:
    """A device's peak rates. The bandwidths hold for arrays of the size that was measured."""

    read_bytes_per_second: float
    copy_bytes_per_second: float  # counting both the read and the write
    fma_flops: float  # f32, on all threads
    launch_seconds: float  # of an empty kernel, on all threads or one GPU block
    # Of the fastest dot product instruction that a workload can use, counting as FLOPs do.
    integer_ops: float | None = None

    def seconds_for(self, workload: Workload) -> float:
        """The least time to read all the inputs and write the outputs, or to multiply and add."""
        return max(self._moving_seconds(workload), sum(self._arithmetic_seconds(workload)))

    def limit_for(self, workload: Workload) -> str | None:
        """Which rate sets `seconds_for`. None if the work may be arithmetic that it ignores."""
        elements = sum(math.prod(array.shape) for array in (*workload.inputs, *workload.outputs))
        rates = {stage: self._rate(workload, stage) for stage in workload.stages}
        others = max((stage.points for stage, rate in rates.items() if not rate), default=0)
        counted = sum(stage.points for stage, rate in rates.items() if rate)
        if workload.is_extern or others > max(MAX_REUSE * elements, counted):
            return None
        if self.seconds_for(workload) == self._moving_seconds(workload):
            return MEMORY
        floats, integers = self._arithmetic_seconds(workload)
        return INTEGER if integers > floats else ARITHMETIC

    def _arithmetic_seconds(self, workload: Workload) -> tuple[float, float]:
        """In sums of floats, and in those of integers."""
        seconds = {True: 0.0, False: 0.0}
        for stage in workload.stages:
            if rate := self._rate(workload, stage):
                seconds[stage.values[0].dtype.is_float] += 2 * stage.points / rate
        return seconds[True], seconds[False]

    def _rate(self, workload: Workload, stage: Stage) -> float:
        """The operations a second of the fastest instruction for a stage, or 0 if none is known."""
        if _is_counted(stage):
            return self.fma_flops
        return self.integer_ops if self.integer_ops and _dot_products(workload, stage) else 0

    def _moving_seconds(self, workload: Workload) -> float:
        read, written = (
            sum(a.nbytes for a in side) for side in (workload.inputs, workload.outputs)
        )
        return read / self.read_bytes_per_second + written / self.copy_bytes_per_second


def multiply_adds(workload: Workload) -> int:
    """Count the multiply-adds in f32 sums of products, except those that suit tensor cores."""
    return sum(stage.points for stage in workload.stages if _is_counted(stage))


@lru_cache(maxsize=256)
def _dot_products(workload: Workload, stage: Stage) -> set[str]:
    """The instructions that can sum a stage's products, once its factors are inlined."""
    if not stage.is_sum or stage.values[0].dtype.is_float:
        return set()
    whole = with_contractions_exposed(simplified(workload.definition))
    sums = (own for own in whole.stages if own.name == stage.name)
    return {name for own in sums for name, row in DOT_PRODUCTS.items() if match(whole, own, row)}


def _is_counted(stage: Stage) -> bool:
    if not (stage.is_sum and isinstance(term := stage.values[0], Op)):
        return False
    return (term.name, term.dtype) == ("mul", DType.f32) and _is_single(term)


def _is_single(product: Op) -> bool:
    return not any(
        node.dtype in (DType.f16, DType.bf16) or (isinstance(node, Op) and node.name == "tf32")
        for node in nodes(product)
    )


def measure_roofline(
    workload: Workload, data: Array, runner: DeviceRunner, timer: Timer, beside: Sequence[Run]
) -> tuple[Roofline, list[Timing]]:
    """Measure the roofline at the size of `data`, and time `beside` interleaved with the reads."""
    words, target = as_words(data), runner.target
    timings = timer.contest([*beside, *readers(words, runner)])
    half = as_words(words[: words.size // 2])
    copy = runner.bind(copier(half.size, target), half, np.empty_like(half))
    idle = empty_program(target)
    cells = np.ones(idle.arguments[0].length, np.float32)
    roofline = Roofline(
        read_bytes_per_second=words.nbytes / min(t.seconds for t in timings[len(beside) :]),
        copy_bytes_per_second=2 * half.nbytes / timer.time(copy).seconds,
        fma_flops=fma_flops(runner),
        integer_ops=integer_ops(workload, runner),
        launch_seconds=runner.timer(None).time(runner.bind(idle, cells)).seconds,
    )
    return roofline, timings[: len(beside)]


def integer_ops(workload: Workload, runner: DeviceRunner) -> float | None:
    """None on a GPU, whose tensor cores would beat its dot products."""
    usable = {name for stage in workload.stages for name in _dot_products(workload, stage)}
    rows = dot_products_of(runner.target) if isinstance(runner.target, CpuTarget) else []
    return max((fma_flops(runner, row) for row in rows if row.name in usable), default=None)


def fma_flops(runner: DeviceRunner, row: DotProduct | None = None) -> float:
    fma, flops = fma_loop(runner.target, FMA_ITERATIONS, row)
    cells = np.ones(fma.arguments[0].length, fma.arguments[0].dtype.numpy)
    run, timer = runner.bind(fma, cells), runner.timer(None)
    # On a virtual machine, two cores can for a while run no faster than one.
    return flops / min(timer.contest([run])[0].seconds for _ in range(FMA_TRIES))


def readers(words: Array, runner: DeviceRunner) -> list[Run]:
    """Several ways to read the same words. Which is fastest depends on the machine and the size."""
    target = runner.target
    ways = CPU_READERS if isinstance(target, CpuTarget) else GPU_READERS
    programs = dict.fromkeys(reader(words.size, target, **way) for way in ways)
    return [runner.bind(program, words, np.empty(1, np.uint32)) for program in programs]


def as_words(data: Array) -> Array:
    """The bytes of `data` as u32, cut to whole 16-byte loads. Less data gives one load of zeros."""
    raw = data.reshape(-1).view(np.uint8)
    return raw[: raw.size // 16 * 16].view(np.uint32) if raw.size >= 16 else np.zeros(4, np.uint32)
