"""Moving between a term with free axes, and the tensor that holds all its values."""

from collections.abc import Sequence

from autotune.compiler.frontend.values import Tensor, Value
from autotune.compiler.ir.formula import Term, make_axis, substitute


def stored(term: Term, axes: Sequence[Term]) -> Tensor:
    """The tensor whose element at `axes` is the term."""
    own = {axis: make_axis(axis.detail, "compute") for axis in axes}
    (element,) = substitute([term], own)
    return Tensor(Term("compute", (element, *own.values()), term.dtype, weak=term.weak))


def element_of(tensor: Tensor, axes: Sequence[Term]) -> Value:
    array = tensor._term
    return Value(Term("read", (array, *axes), array.dtype, weak=array.weak))


def through_tensor(value: Value) -> Value:
    """The same value, as a read. Giving its axes other values then copies only that read."""
    axes = value._term.free
    return element_of(stored(value._term, axes), axes)
