"""The pass that replaces strided loads by contiguous ones and a transpose in registers.

With one short row in each lane, every column is a strided load. Where a block loads neighbouring
columns, it loads the same elements row by row instead, and shuffles them into columns.
"""

import math
from dataclasses import replace

from autotune.compiler.ir.expr import Expr, Index, where
from autotune.compiler.ir.loopir import (
    Assign,
    Block,
    Load,
    Program,
    Scope,
    Shuffle,
    map_blocks,
    names_in,
    own_loads,
    replace_loads,
    statements,
)
from autotune.compiler.lowering.builder import Builder

# Shuffles that stay inside 16-byte groups take one cheap instruction on x86-64 and AArch64.
GROUP_BYTES = 16


def transpose_loads(program: Program) -> Program:
    code = Builder(names_in(program))
    return map_blocks(program, lambda block: _transpose_block(code, block, program.on_gpu))


def _transpose_block(code: Builder, block: Block, on_gpu: bool) -> Block:
    strided = {
        load
        for statement in block
        for load in own_loads(statement)
        if not (isinstance(load.stride, int) and load.stride <= 1)
        and load.active > 1
        and load.buffer.scope is not Scope.SHARED
    }
    if not strided:
        return block
    places = (p for s in statements(block) if isinstance(s, Assign) for p in s.places)
    written = {place.buffer for place in places if isinstance(place, Load)}
    wanted = {load for load in strided if load.buffer not in written}
    columns: dict[Load, Expr] = {}

    def column(load: Load) -> Expr | None:
        if load in wanted and load not in columns:
            for found, value in _load_around(code, load, wanted, on_gpu).items():
                columns.setdefault(found, value)
        return columns.get(load)

    for statement in block:
        code.add(replace_loads(statement, column))
    return code.take()


def _load_around(code: Builder, load: Load, wanted: set[Load], on_gpu: bool) -> dict[Load, Expr]:
    """Load the widest run of wanted columns that holds `load`."""

    def run_of(width: int) -> list[Load] | None:
        for first in range(0, -width, -1):
            run = [replace(load, index=load.index.plus(first + step)) for step in range(width)]
            if wanted.issuperset(run):
                return run
        return None

    width = min(GROUP_BYTES // load.dtype.size, load.lanes)
    stride = load.stride if isinstance(load.stride, int) and not load.count else math.inf
    if stride < width and (run := run_of(int(stride))):
        return dict(zip(run, _deinterleave(code, run[0], int(stride)), strict=True))
    while width > 1:
        if run := run_of(width):
            return dict(zip(run, _transpose(code, run[0], width), strict=True))
        width //= 2
    is_every_other = stride == 2 and load.active == load.lanes and not on_gpu
    return {load: code.let("column", _every_other(load) if is_every_other else load)}


def _every_other(load: Load) -> Expr:
    """Two loads that overlap by one element, so that they end where the strided one does."""
    lanes = load.lanes
    halves = tuple(replace(load, index=load.index.plus(n), stride=1) for n in (0, lanes - 1))
    return Shuffle(halves, tuple(2 * n if 2 * n < lanes else 2 * n + 1 for n in range(lanes)))


def _deinterleave(code: Builder, first: Load, width: int) -> list[Expr]:
    """Rows so short that they lie back to back: one wide load, and a shuffle for each column."""
    lanes = first.lanes
    rows = code.let("rows", Load(first.buffer, first.index, width * lanes, width * first.active))
    picks = (tuple(range(column, width * lanes, width)) for column in range(width))
    return [code.let("column", Shuffle((rows,), pick)) for pick in picks]


def _transpose(code: Builder, first: Load, width: int) -> list[Expr]:
    """`width` columns from one short load for each lane."""
    lanes = first.lanes

    def row(lane: int) -> Expr:
        step = Index().plus(first.stride, min(lane, first.active - 1))
        if first.count and lane:  # a row past the end repeats the first
            step = code.index("row", where(first.count > lane, step, 0))
        return Load(first.buffer, first.index.plus(step), width, width)

    def joined(rows: list[Expr]) -> Expr:
        if len(rows) == 1:
            return rows[0]
        halves = (joined(rows[: len(rows) // 2]), joined(rows[len(rows) // 2 :]))
        return Shuffle(halves, tuple(range(len(rows) * width)))

    # Each vector takes every `width`th row, so the squares to transpose lie inside its groups.
    vectors = [
        code.let("rows", joined([row(lane) for lane in range(start, lanes, width)]))
        for start in range(width)
    ]
    half = width // 2
    interleavings = [
        tuple(
            source + group + start + step
            for group in range(0, lanes, width)
            for step in range(half)
            for source in (0, lanes)
        )
        for start in (0, half)
    ]
    for _ in range(half.bit_length()):
        vectors = [
            code.let("mix", Shuffle((vectors[place], vectors[place + half]), picks))
            for place in range(half)
            for picks in interleavings
        ]
    return vectors
