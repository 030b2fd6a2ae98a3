"""An operator that is a Python function over `te` tensors, traced once for each workload."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from autotune.compiler.errors import Error, InvalidTypeError
from autotune.compiler.frontend.bounds_checks import guard_of, resolve_static_checks
from autotune.compiler.frontend.canonical import digest
from autotune.compiler.frontend.limits import check_limits
from autotune.compiler.frontend.translate import translate
from autotune.compiler.frontend.values import Tensor, Value, output_term
from autotune.compiler.ir.dtypes import DType, checked_axes, symbols_of
from autotune.compiler.ir.extents import Symbol
from autotune.compiler.ir.formula import Formula, Term, walk
from autotune.compiler.ir.source_locations import at_users_line
from autotune.compiler.operators.base import BaseOperator
from autotune.compiler.operators.operator import Computation, Inputs, Options


class TracedOperator(BaseOperator):
    @cached_property
    def derived(self) -> dict[str, TracedOperator]:
        """The operators that have been made from this one, such as its gradient."""
        return {}

    def __reduce__(self) -> tuple[object, ...]:
        """A worker needs only the computation, and never gets the user's code."""
        if self.built_in:
            return _built_in, (self.name,)
        return type(self), (self.name, _missing_function)

    def resolve(self, inputs: Inputs, options: Options) -> Computation:
        """Dynamic extents are traced as symbols. The checker gets the typical size's own trace."""
        signature, inputs = inputs, tuple(array.typical for array in inputs)
        options = self._options(inputs, options)
        symbolic = self._symbolic(signature, options) if symbols_of(signature) else None
        formula, several = self._traced(inputs, options)
        if symbolic and tuple(own.typical for own in symbolic.output_types) != formula.output_types:
            raise self._at_def(
                f"for its ranges it gives {list(symbolic.output_types)}, and for {list(inputs)} it "
                f"gives {list(formula.output_types)}. It must treat a range as a number.",
                InvalidTypeError,
            )
        hashed = None if self.built_in else digest(formula)
        defaults = {name: parameter.default for name, parameter in self.parameters.items()}
        if self.spelling:
            spelled = {**options, **self.spelling(signature, options)}
            shown = {name: value for name, value in spelled.items() if value != defaults[name]}
        else:
            shown = self._shown(options)
            if self.built_in and not shown.get("keepdims", True):
                del shown["keepdims"]
        if (axis := _from_the_front(shown.get("axis"), len(inputs[0].shape))) != shown.get("axis"):
            with suppress(Error):  # a user's function need not count it along the first array
                respelled = options | {"axis": axis}
                if not hashed or hashed == digest(self._traced(inputs, respelled)[0]):
                    shown["axis"] = axis
        simple = self.has_axes and all(len(array.shape) <= 1 for array in inputs[1:])
        terms = walk(formula.outputs)
        kinds = {term.detail[0] for term in terms if term.op == "reduce"}
        if any(term.op == "scan" for term in terms):  # with no axis, its result is flat
            simple = simple and options["axis"] is not None
        return Computation(
            options=shown,
            identifying={n: v for n, v in shown.items() if n not in (*formula.scalars, "keepdims")},
            definition=translate(symbolic or formula),
            outputs=formula.output_types,
            formula=formula,
            several=several,
            guard=guard_of(formula),
            digest=hashed,
            along=checked_axes(inputs[0], options["axis"]) if simple else None,
            any_order=len(inputs) == 1 and kinds.isdisjoint(("argmax", "argmin")),
            symbolic=symbolic,
        )

    def _symbolic(self, signature: Inputs, options: dict[str, Any]) -> Formula:
        is_users = not (self.built_in or self.is_layer)
        sizes = {s: Symbol(s.name, s.low, s.high, is_users).extent for s in symbols_of(signature)}
        return self._traced(tuple(array.at(sizes) for array in signature), options)[0]

    def _traced(self, inputs: Inputs, options: dict[str, Any]) -> tuple[Formula, bool]:
        """The formula, and whether its result is a tuple."""
        arrays = [
            Term("input", (), array.dtype, (place, array.shape), name=name)
            for place, (name, array) in enumerate(zip(self.parameters, inputs, strict=False))
        ]
        scalars = tuple(name for name, value in options.items() if self.is_scalar(name, value))
        traced = {
            n: Value(Term("scalar", (), DType.f64, place, True)) for place, n in enumerate(scalars)
        }
        with at_users_line():
            result = self.body(*map(Tensor, arrays), **{**options, **traced})
        several = isinstance(result, tuple | list)
        outputs = self._outputs(result if several else [result])
        return resolve_static_checks(Formula(tuple(arrays), scalars, outputs)), several

    def _outputs(self, results: Sequence[object]) -> tuple[Term, ...]:
        try:
            outputs = tuple(map(output_term, results or [None]))
            check_limits(outputs)
        except (TypeError, ValueError) as error:
            raise self._at_def(str(error), type(error)) from None
        return outputs


def _from_the_front(axis: Any, rank: int) -> Any:
    if isinstance(axis, tuple):
        return tuple(_from_the_front(one, rank) for one in axis)
    return axis % rank if type(axis) is int and -rank <= axis < 0 else axis


BUILT_IN: dict[str, TracedOperator] = {}  # by name; the package's __init__.py fills it


def _built_in(name: str) -> TracedOperator:
    return BUILT_IN[name]


def _missing_function(*_: object, **__: object) -> None:
    raise InvalidTypeError("this operator was unpickled, and its function did not come with it.")
