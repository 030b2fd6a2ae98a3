"""A formula as plain data: a graph of terms, each of which knows its free axes and its range.

| `op`                     | `args`                   | `detail`                           |
|--------------------------|--------------------------|------------------------------------|
| const                    |                          | the number                         |
| axis                     |                          | its extent                         |
| extent                   |                          | a dynamic extent, as a value       |
| scalar, slot             |                          | its place in a call, or in a fold  |
| input                    |                          | its place or its bytes, and shape  |
| compute                  | the element, its axes    |                                    |
| read                     | an array, the indices    |                                    |
| fetch                    | array, fill, the indices | whether using the fill is an error |
| reduce                   | its axes, the operands   | a name or a Fold, how many axes    |
| scan                     | see `Scanning`           | a `Scanning`                       |
| scatter                  | see `Scattering`         | a `Scattering`                     |
| result                   | a reduce or a scan       | which field of the state           |
| ranked                   | an axis, value, rank     |                                    |
| convert, narrow, add ... | the operands             |                                    |
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ir.dtypes import Array, ArrayType, DType, symbols_of
from autotune.compiler.ir.extents import Symbol, UnknownExtentError, is_dynamic, least, most
from autotune.compiler.ir.intervals import interval, wrapped
from autotune.compiler.ir.source_locations import defining_line

MAX_DEPTH = 200  # the longest chain of dependent operations in one stage; Python's stack sets it
MAX_TENSORS = 8192  # computes of any kind; tracing this many takes about a second
TOO_DEEP = (
    f"a stage chains at most {MAX_DEPTH} operations, with those of the tensors that only it reads. "
    "A long sum is a te.sum."
)
TOO_MANY_TENSORS = (
    f"a definition has at most {MAX_TENSORS} slices, computes and operations on whole tensors. "
    "Write a long sum as a te.sum, or split the operator."
)
REDUCING = ("reduce", "scan", "scatter")  # their details begin with a reducer and a count of axes
STAGES = ("compute", "ranked", *REDUCING)  # the ops that have loops of their own

_serials = itertools.count()


@dataclass(eq=False)
class Term:
    """A node of a formula. f16 and bf16 terms hold f32 values until `narrow` or an output."""

    op: str
    args: tuple[Term, ...]
    dtype: DType
    detail: Any = None
    weak: bool = False  # like a Python number, it takes the other operand's dtype
    name: str | None = None
    released: Term | None = None  # the term that is hashed in its place: see `hashed_as`
    for_gradients: Form | None = None  # which is never hashed
    line: tuple[str, int] | None = None  # a stage's source location, which is never hashed
    serial: int = field(init=False, default_factory=lambda: next(_serials))

    def __post_init__(self) -> None:
        free = {axis for arg in self.args for axis in arg.axes}.difference(self.binds)
        self.axes: frozenset[Term] = frozenset([self] if self.op == "axis" else free)
        deepest = max((arg.depth for arg in self.args), default=0)
        self.depth: int = 0 if self.op == "compute" else deepest + 1  # within one compute
        self.depth = self.released.depth if self.released else self.depth
        self.bounds: tuple[float, float] = _bounds(self)
        self.reach: tuple[Any, Any] = _reach(self) or self.bounds  # with dynamic extents in it
        self.linear: bool = _is_linear(self)
        if self.op in STAGES and self.line is None:
            self.line = defining_line()
        if self.depth > MAX_DEPTH:
            raise InvalidValueError(TOO_DEEP)
        self._count_tensors()

    def _count_tensors(self) -> None:
        """Stop a runaway trace early, by a lower bound on the computes that this term depends on.

        Each term hands its count to its first user alone, so that no compute is counted twice.
        """
        own = 1 if self.op == "compute" else 0
        self.uncounted: int = own
        for arg in self.args:
            self.uncounted, arg.uncounted = self.uncounted + arg.uncounted, 0
        self.tensors: int = max([self.uncounted, *(arg.tensors + own for arg in self.args)])
        if self.tensors > MAX_TENSORS:
            raise InvalidValueError(TOO_MANY_TENSORS)

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype.name}>"

    def hashed_as(self, released: Term) -> Term:
        """This term, hashed as the term that an earlier release made for the same mathematics.

        The way to compute something can then be corrected, and its tuning records still apply.
        """
        return replace(self, released=released, weak=released.weak)

    def is_within(self, extent: int) -> bool:
        """Whether this index is certain to be in bounds along an axis."""
        return self.bounds[0] >= 0 and bool(least(extent - self.reach[1]) > 0)

    @property
    def as_released(self) -> Term:
        return self.released.as_released if self.released else self

    @property
    def binds(self) -> tuple[Term, ...]:
        """The axes that this term loops over."""
        if self.op in REDUCING:
            return self.args[: self.detail[1]]
        if self.op == "ranked":
            return self.args[:1]
        return self.args[1:] if self.op == "compute" else ()

    @property
    def table(self) -> Array | None:
        """The elements of an input that is a constant array, and no argument."""
        if self.op != "input" or not isinstance(self.detail[0], bytes):
            return None
        return np.frombuffer(self.detail[0], self.dtype.numpy).reshape(self.shape)

    @property
    def fold(self) -> Fold | None:
        """The user's reducer, if it has one."""
        return self.detail[0] if self.op in REDUCING and isinstance(self.detail[0], Fold) else None

    @property
    def loops(self) -> frozenset[Term]:
        """The axes that a stage's work is a product over."""
        every = self.axes.union(self.binds)
        return every - {self.args[-1]} if self.op in ("scan", "scatter") else every

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an input or a compute."""
        extents = self.detail[1] if self.op == "input" else (a.detail for a in self.binds)
        return tuple(extents)

    @property
    def free(self) -> list[Term]:
        """Its free axes, in the order in which they were made."""
        return sorted(self.axes, key=lambda axis: axis.serial)


class Form(NamedTuple):
    """What is differentiated in a term's place: a function of some values, which equals it.

    With no function the term counts as a constant, which is right if no result depends on it.
    """

    function: Callable[..., Any] | None = None
    operands: tuple[Term, ...] = ()


@dataclass(frozen=True, eq=False)
class Fold:
    """A user's reducer: `combined` is the state of the slots `left` and `right` together."""

    identity: tuple[Term, ...]
    left: tuple[Term, ...]
    right: tuple[Term, ...]
    combined: tuple[Term, ...]
    flags: frozenset[int] = frozenset()  # the fields that are bools, which a slot holds as 0 or 1


class Scanning(NamedTuple):
    """A scan's arguments are its own axis, each element's state, and the axis of its results."""

    kind: str | Fold
    axes: int
    reverse: bool
    exclusive: bool


class Scattering(NamedTuple):
    """A scatter's arguments are its own axes, a value, its row, and the axis of the rows."""

    kind: str
    axes: int
    checked: bool  # a row out of range is an error, and is otherwise skipped


@dataclass(frozen=True, eq=False)
class Formula:
    inputs: tuple[Term, ...]
    scalars: tuple[str, ...]
    outputs: tuple[Term, ...]  # computes

    @property
    def output_types(self) -> tuple[ArrayType, ...]:
        return tuple(ArrayType(output.dtype, output.shape) for output in self.outputs)

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        return symbols_of(ArrayType(term.dtype, term.shape) for term in self.inputs)

    def __reduce__(self) -> tuple[object, ...]:
        # Leaves first, so that pickle never has to recurse down a long chain.
        leaves_first = walk(self.outputs, released=True) + walk(self.outputs)
        return _unpickled, (leaves_first, self.inputs, self.scalars, self.outputs)


def _unpickled(_: object, *fields: Any) -> Formula:
    return Formula(*fields)


def constant(value: float, dtype: DType, *, weak: bool = False) -> Term:
    return Term("const", (), dtype, value, weak)


def make_axis(extent: int, name: str) -> Term:
    return Term("axis", (), DType.i64, extent, True, name)


def walk(roots: Iterable[Term], *, stop: Iterable[str] = (), released: bool = False) -> list[Term]:
    """Every term once, each after its arguments. It does not look inside the ops `stop`."""
    order: dict[Term, None] = {}
    waiting, leaves = [(root, False) for root in reversed(list(roots))], set(stop)
    while waiting:
        term, ready = waiting.pop()
        term = term.as_released if released else term
        if ready or term.op in leaves:
            order[term] = None
        elif term not in order:
            waiting.append((term, True))
            waiting += ((arg, False) for arg in reversed(term.args))
            if fold := term.fold:
                parts = (*fold.identity, *fold.left, *fold.right, *fold.combined)
                waiting += ((part, False) for part in reversed(parts))
    return list(order)


def substitute(terms: Iterable[Term], values: Mapping[Term, Term]) -> list[Term]:
    """The terms with some of their free axes replaced."""
    done = dict(values)

    def visit(term: Term) -> Term:
        if term not in done and not term.axes.isdisjoint(values):
            released = term.released and visit(term.released)
            form = term.for_gradients
            form = form and Form(form.function, tuple(map(visit, form.operands)))
            args = tuple(map(visit, term.args))
            done[term] = replace(term, args=args, released=released, for_gradients=form)
        return done.get(term, term)

    return list(map(visit, terms))


def _is_linear(term: Term) -> bool:
    """Whether the term is affine: an integer plus integer multiples of axes."""
    if term.dtype is not DType.i64 or not all(arg.linear for arg in term.args):
        return False
    scaled = term.op == "mul" and not all(arg.axes for arg in term.args)
    return scaled or term.op in ("const", "axis", "add", "sub", "neg")


def _bounds(term: Term) -> tuple[float, float]:
    """The lowest and highest values that an integer term can take, by interval arithmetic."""
    found = None if term.dtype.is_float else _interval(term, [arg.bounds for arg in term.args])
    return wrapped(found, term.dtype)


def _reach(term: Term) -> tuple[Any, Any] | None:
    """Bounds in terms of dynamic extents, which show that `i < n` for each value of `n`."""
    if term.op in ("axis", "extent"):
        own = (0, term.detail - 1) if term.op == "axis" else (term.detail, term.detail)
        return own if is_dynamic(term.detail) else None
    if term.dtype.is_float or all(arg.reach is arg.bounds for arg in term.args):
        return None
    if term.bounds == (term.dtype.lowest, term.dtype.highest) and term.op != "minimum":
        return None  # it may wrap around
    match term.op, [arg.reach for arg in term.args]:
        case "compute" | "read" | "convert", [own, *_]:
            return None if term.args[0].dtype.is_float else own
        case "add", [(a, b), (c, d)]:
            return a + c, b + d
        case "sub", [(a, b), (c, d)]:
            return a - d, b - c
        case "neg", [(a, b)]:
            return -b, -a
        case "mul", [(a, b), (c, d)] if min(least(a), least(c)) >= 0:
            return a * c, b * d
        case "mul", [(a, b), (c, d)] if not (is_dynamic(c) or is_dynamic(d)) and c == d:
            return (a * c, b * c) if c >= 0 else (b * c, a * c)
        case "floordiv", [(a, b), (c, _)] if least(a) >= 0 and least(c) > 0:
            with suppress(UnknownExtentError):
                return 0, b // c
        case "mod", [_, (c, d)] if least(c) > 0:
            return 0, d - 1
        case "minimum", [(_, b), (_, d)]:
            return term.bounds[0], min(b, d, key=most)
    return None


def _interval(term: Term, spans: list[tuple[float, float]]) -> tuple[float, float] | None:
    match term.op, spans:
        case "const", _:
            return term.detail, term.detail
        case "input", _ if (table := term.table) is not None and table.size:
            return int(table.min()), int(table.max())
        case "axis", _:
            return 0, max(most(term.detail) - 1, 0)
        case "extent", _:
            return least(term.detail), most(term.detail)
        case "compute" | "read" | "convert" | "ranked", _:
            return spans[0]
        case "fetch", [(a, b), (c, d), *_]:
            return min(a, c), max(b, d)
        case "reduce", _ if term.detail[0] in ("argmax", "argmin", "max", "min"):
            return spans[len(term.binds)]
        case "reduce" | "scan" | "scatter", _ if term.detail[0] == "sum":
            a, b = spans[len(term.binds)]
            count = math.prod(most(axis.detail) for axis in term.binds)
            return min(a, 0) * count, max(b, 0) * count
    return interval(term.op, spans)
