"""Dropping axes of extent 1, and fusing adjacent axes that every access treats as one."""

import math
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise

from autotune.compiler.ir.definition import Definition, Input, Read, Stage, make_axes
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.expr import Expr, Index, nodes, substitute
from autotune.compiler.ir.extents import is_dynamic
from autotune.compiler.ir.indices import split_affine

MAX_CHANNELS = 7  # an axis this short fuses with the one before, even if that is read with a shift

Joint = tuple[str, int]  # two adjacent axes to fuse: the array's name, and the first one's position
Runs = list[list[int]]  # for each new axis, the old ones that it stands for


def merged_axes(definition: Definition) -> Definition:
    """The same arrays in the same memory, with as few axes as possible."""
    definition = _regrouped(definition, set())
    joints = {
        (array.name, place)
        for array in definition.arrays
        for place in range(len(_extents(array)) - 1)
    }
    while broken := joints.intersection(j for s in definition.stages for j in _broken(s, joints)):
        joints -= broken
    return _regrouped(definition, joints)


def _extents(array: Input | Stage) -> Sequence[int]:
    return array.shape if isinstance(array, Input) else [axis.extent for axis in array.axes]


def _broken(stage: Stage, joints: set[Joint]) -> Iterator[Joint]:
    """The joints that this stage's accesses forbid, assuming that only `joints` are fused."""
    yield stage.name, len(stage.kept) - 1
    for place, (outer, inner) in enumerate(pairwise(stage.kept)):
        if (outer.name in stage.state_axes) != (inner.name in stage.state_axes):
            yield stage.name, place
    neighbours = list(pairwise(stage.axes))
    whole = [((a.name, b.name), (a.extent, b.extent)) for a, b in neighbours]
    forms = [c for n in nodes(*stage.values) if not isinstance(n, Read) for c in n.children]
    forms += (*stage.values, *stage.domain)
    for place, (outer, inner) in enumerate(neighbours):
        if stage.bounded in (outer.name, inner.name):
            yield stage.name, place
    for read in stage.reads:
        name, shape = read.source.name, read.source.shape
        for place, pair in enumerate(pairwise(read.indices)):
            walk = (read.plain_axes[place : place + 2], shape[place : place + 2])
            fixed = all(isinstance(index, Index) and not index.terms for index in pair)
            fixed = fixed or (isinstance(read.source, Input) and _cancels(*pair, shape[place + 1]))
            fixed = fixed and not is_dynamic(shape[place + 1])
            if place == len(shape) - 2 and _moves_pixels(stage, pair, shape[-1]):
                walk = whole[len(stage.kept) - 2]
            if not (fixed or (walk in whole and (stage.name, whole.index(walk)) in joints)):
                yield name, place
                joints = joints - {(name, place)}
        forms += _joined(read, shape, _runs(name, shape, joints))
    for form in (form for form in forms if isinstance(form, Index)):
        for place, (outer, inner) in enumerate(neighbours):
            if form.factor(outer.name) != form.factor(inner.name) * inner.extent:
                yield stage.name, place


def _moves_pixels(stage: Stage, indices: Sequence[Expr], channels: int) -> bool:
    """Whether a read is `x[j + d, c]`, for the stage's last axes, with too few `c` for a vector."""
    outer, inner = indices
    if len(stage.kept) < 2 or not (isinstance(outer, Index) and isinstance(inner, Index)):
        return False
    pixel, channel = stage.kept[-2:]
    is_whole = inner == channel.index and channel.extent == channels <= MAX_CHANNELS
    is_whole = is_whole and not is_dynamic(channels)
    return is_whole and outer.factor(pixel.name) == 1 and pixel.extent > MAX_CHANNELS


def _flat(outer: Expr, inner: Expr, extent: int) -> Expr:
    """`outer * extent + inner`, less the computed terms that cancel."""
    if isinstance(outer, Index) and isinstance(inner, Index):
        return inner.plus(outer, extent)
    form, computed = split_affine(outer * Index(extent) + inner)
    factors = Counter[int]()
    for value, factor in computed:
        factors[id(value)] += factor
    left = {id(v): v * Index(factors[id(v)]) for v, _ in computed if factors[id(v)]}
    return reduce(operator.add, [form, *left.values()])


def _cancels(outer: Expr, inner: Expr, extent: int) -> bool:
    """Whether the indices are a quotient and its remainder, as a reshape that joins axes has."""
    if isinstance(outer, Index) or isinstance(inner, Index) or is_dynamic(extent):
        return False
    joined, *apart = (
        len(split_affine(own)[1]) for own in (_flat(outer, inner, extent), outer, inner)
    )
    return joined < sum(apart) - 1


def _runs(name: str, extents: Sequence[int], joints: set[Joint], first: int = 0) -> Runs:
    runs: Runs = []
    for place, extent in enumerate(extents, first):
        if runs and (name, place - 1) in joints:
            runs[-1].append(place)
        elif extent != 1:
            runs.append([place])
    return runs or [[]]


def _joined(read: Read, shape: Sequence[int], runs: Runs) -> Iterator[Expr]:
    """The read's index along each run of dimensions."""
    for run in runs:
        index = read.indices[run[0]] if run else Index()
        for place in run[1:]:
            index = _flat(index, read.indices[place], shape[place])
        yield index


def _regrouped(definition: Definition, joints: set[Joint]) -> Definition:
    def sizes(extents: Sequence[int], runs: Runs) -> tuple[int, ...]:
        return tuple(math.prod(extents[place] for place in run) for run in runs)

    shapes = {array.name: array.shape for array in definition.arrays}
    runs = {name: _runs(name, shape, joints) for name, shape in shapes.items()}
    inputs = {
        old.name: replace(old, type=ArrayType(old.type.dtype, sizes(old.shape, runs[old.name])))
        for old in (*definition.inputs, *definition.tables)
    }

    def read(old: Read) -> Expr:
        name = old.source.name
        indices = tuple(_joined(old, shapes[name], runs[name]))
        return Read(inputs.get(name, old.source), indices, old.field, old.dtype)

    def stage(old: Stage) -> Stage:
        extents, count, kept = _extents(old), len(old.kept), runs[old.name]
        reduced = _runs(old.name, extents[count:], joints, count) if old.reducer else []
        axes = make_axes("i", sizes(extents, kept))
        axes += make_axes("k", sizes(extents, reduced), reduced=True)
        # Every index is linear in a run's fused position, so the run's last axis can stand for it.
        point = {axis.name: Index() for axis in old.axes}
        for run, new in zip(kept + reduced, axes, strict=True):
            point |= {old.axes[place].name: new.index for place in run[-1:]}
        bounded = point[old.bounded].variable or "" if old.bounded else ""
        domain = tuple(form.at(point) for form in old.domain)
        values = substitute(old.values, point)
        return replace(old, axes=axes, values=values, domain=domain, bounded=bounded)

    scalars = definition.scalars and inputs[definition.scalars.name]
    given = tuple(inputs[old.name] for old in definition.inputs)
    return replace(definition.edited(read, stage), inputs=given, scalars=scalars)
