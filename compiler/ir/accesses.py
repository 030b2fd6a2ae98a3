"""Which arrays each compute and each reduction of a formula reads, and how often."""

import math
from collections.abc import Iterable

from autotune.compiler.ir.extents import most
from autotune.compiler.ir.formula import REDUCING, STAGES, Term, walk

_READS = ("read", "fetch")


def accesses(stage: Term) -> list[Term]:
    """The reads and the reductions in a stage's own body. Reads of one element count as one."""
    body = walk(stage.args, stop=STAGES)
    found = (term for term in body if term.op in (*_READS, "ranked", *REDUCING))
    return list({place_of(term): term for term in found}.values())


def source_of(access: Term) -> Term:
    """The input, the compute or the reduction that an access takes its value from."""
    return access.args[0] if access.op in _READS else access


def is_view(stage: Term) -> bool:
    """Whether the stage is a compute that only reads, at indices that come from no data."""
    if stage.op != "compute":
        return False
    element = stage.args[0]
    return accesses(stage) == [element.args[0] if element.op == "result" else element]


def elements(array: Term) -> int:
    """How many elements an input or a compute has, or how many results a reduction has."""
    is_array = array.op in ("input", "compute")
    return math.prod(map(most, array.shape)) if is_array else points(array.axes)


def points(axes: Iterable[Term]) -> int:
    return math.prod(most(axis.detail) for axis in axes)


def place_of(access: Term) -> object:
    """A key that is equal for accesses that are known to give the same value."""
    if access.op not in _READS:
        return access
    return access.op, *(repr(arg.detail) if arg.op == "const" else arg for arg in access.args)
