"""Scans: a reducer's state after each element along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.frontend.folds import UserReducer, fields_of
from autotune.compiler.frontend.promotion import convert
from autotune.compiler.frontend.shapes import broadcast_tensors, reshape
from autotune.compiler.frontend.values import Operand, Tensor, Value, compute, term_of
from autotune.compiler.ir.dtypes import checked_axes
from autotune.compiler.ir.formula import Fold, Scanning, Term, constant, make_axis
from autotune.compiler.ir.source_locations import current_line

# From one element's operands: the reducer, and the state of that element alone.
Lift = Callable[[Sequence[Term]], tuple[str | Fold, Sequence[Term]]]


def scan(
    combine: Callable[[Any, Any], Any],
    identity: Any,
    *,
    lift: Callable[..., Any] | None = None,
    finish: Callable[[Any], Any] | None = None,
) -> Callable[..., Any]:
    """A scan of one's own, which is then called like `te.cumsum`, with one or more tensors.

    The arguments are those of `te.reducer`. `combine(p, q)` need not commute: `p` is the state of
    the elements that come first.
    """
    reducer = UserReducer(combine, identity, lift, finish, current_line(), commutes=False)

    def scanned(
        *operands: Operand, axis: Any = None, reverse: bool = False, exclusive: bool = False
    ) -> Any:
        given = operands[0] if len(operands) == 1 and isinstance(operands[0], tuple) else operands
        fields = _scanned(reducer.checked, given, axis, reverse, exclusive)
        if not finish:
            return fields if isinstance(identity, tuple | list) else fields[0]
        return compute(
            fields[0].shape, lambda *at: reducer.finished([term_of(own[at]) for own in fields])
        )

    return scanned


def cumsum(x: Tensor, axis: Any = None, reverse: bool = False, exclusive: bool = False) -> Any:
    """As numpy.cumsum. `reverse` starts at the end, and `exclusive` leaves out each element."""
    return _scanned(_accumulating("sum"), [x], axis, reverse, exclusive)[0]


def cumprod(x: Tensor, axis: Any = None, reverse: bool = False, exclusive: bool = False) -> Any:
    """As numpy.cumprod. `reverse` starts at the end, and `exclusive` leaves out each element."""
    return _scanned(_accumulating("prod"), [x], axis, reverse, exclusive)[0]


def _accumulating(kind: str) -> Lift:
    return lambda operands: (kind, [convert(operands[0], operands[0].dtype.accumulated)])


def _scanned(
    lift: Lift, operands: Sequence[Operand], axis: Any, reverse: bool, exclusive: bool
) -> tuple[Tensor, ...]:
    """A tensor for each field of the state."""
    if isinstance(axis, Value | tuple | list) or not any(isinstance(x, Tensor) for x in operands):
        raise InvalidTypeError(
            "a scan takes whole tensors and one numbered axis, as in te.cumsum(x, axis=1)."
        )
    if isinstance(reverse, type | str | np.dtype):  # NumPy has the dtype in this place
        raise InvalidTypeError(f"reverse is True or False, not {reverse!r}. Give dtype= by name.")
    tensors = broadcast_tensors(operands)
    if axis is None or not tensors[0].ndim:
        tensors = [reshape(tensor, -1) for tensor in tensors]
    (place,), shape = checked_axes(tensors[0].type, axis), tensors[0].shape
    point, own = [make_axis(n, "compute") for n in shape], make_axis(shape[place], "reduce")
    element = tuple(Value(own if n == place else each) for n, each in enumerate(point))
    kind, state = lift([term_of(tensor[element]) for tensor in tensors])
    detail = Scanning(kind, 1, bool(reverse), bool(exclusive))
    term = Term("scan", (own, *state, point[place]), state[0].dtype, detail)
    fields = fields_of(term) if term.fold else [term]
    if not tensors[0].size:
        fields = [constant(0, each.dtype) for each in fields]
    return tuple(Tensor(Term("compute", (each, *point), each.dtype)) for each in fields)
