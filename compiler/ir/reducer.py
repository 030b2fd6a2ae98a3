"""Reducers: how a tuple state absorbs elements, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Const, Expr, Var, rewrite_all

Values = tuple[Expr, ...]
Body = Callable[..., Values]


@dataclass(frozen=True)
class Function:
    """A Python function from tuples of values to a tuple of values, traced once."""

    parameters: tuple[Var, ...]
    results: Values

    @staticmethod
    def trace(body: Body, *groups: Sequence[DType]) -> Function:
        """Call `body` with one tuple of placeholders for each group of dtypes."""
        arguments = [
            tuple(Var(f"${group}.{place}", dtype) for place, dtype in enumerate(dtypes))
            for group, dtypes in enumerate(groups)
        ]
        return Function(sum(arguments, ()), body(*arguments))

    def bind(self, *groups: Sequence[Expr]) -> dict[Expr, Expr]:
        arguments = [value for group in groups for value in group]
        return dict(zip(self.parameters, arguments, strict=True))

    def __call__(self, *groups: Sequence[Expr]) -> Values:
        bound = self.bind(*groups)
        return rewrite_all(self.results, lambda n: bound[n] if isinstance(n, Var) else None)


@dataclass(frozen=True)
class TwoPass:
    """Computes a cached tile's state in two passes: the second knows the result of the first."""

    first: Reducer
    prepare: Function  # (first's state, (count,)) -> what the second pass needs to know
    second: Reducer  # over (*operands, *prepared)
    state: Function  # (prepared, second's state, (count,)) -> the tile's state
    matters: Function | None  # (state so far, prepared) -> (can this later tile change it?,)


@dataclass(frozen=True)
class Wide:
    """For top-k: the states along a stage's last kept axis form one list, and so do the operands.

    The operations `place`, `permute` and `previous` cross lanes, so that axis must lie in one
    vector, or in the vectors of one warp. The last operand is false for a lane that is padding.
    """

    threshold: Function  # state -> the fields, in every place, that a later element must beat
    matters: Function  # (threshold, later operands) -> (which of them can change the state?,)
    insert: Function  # (state, one later element's operands in every place) -> state


@dataclass(frozen=True)
class Reducer:
    """A tuple state with an associative and commutative `combine`."""

    fields: tuple[str, ...]
    identity: tuple[Const, ...]
    lift: Function  # operands -> state
    combine: Function  # (state, state) -> state
    finish: Function  # state -> results
    step: Function | None  # (state, operands of a later element) -> state; cheaper than `combine`
    exact: bool  # whether every order gives the same result, with no rounding to build up
    two_pass: TwoPass | None = None
    wide: Wide | None = None
    # So many leading fields depend only on their own operands, and have only those operands' axes.
    row_fields: int = 0

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple(value.dtype for value in self.identity)

    @property
    def operand_dtypes(self) -> tuple[DType, ...]:
        return tuple(parameter.dtype for parameter in self.lift.parameters)

    @property
    def wants_two_passes(self) -> bool:
        """With no cheap `step`, one pass is never worth trying."""
        return bool(self.two_pass and not self.step)

    def lifting(self, field: str, operands: Sequence[DType], lift: Body) -> Reducer:
        """This one-field reducer with its field renamed, and lifted from other operands."""
        return replace(self, fields=(field,), lift=Function.trace(lift, operands))

    def with_two_pass(
        self, first: Reducer, prepare: Body, second: Reducer, state: Body, matters: Body | None
    ) -> Reducer:
        count = (DType.i64,)
        prepared = Function.trace(prepare, first.dtypes, count)
        known = [value.dtype for value in prepared.results]
        lifted = Function.trace(state, known, second.dtypes, count)
        test = Function.trace(matters, self.dtypes, known) if matters else None
        return replace(self, two_pass=TwoPass(first, prepared, second, lifted, test))


def make_reducer(
    operands: Sequence[DType],
    identity: Mapping[str, Const],
    combine: Body,
    *,
    exact: bool,
    lift: Body = tuple,
    finish: Body = tuple,
    step: Body | None = None,
) -> Reducer:
    """Trace a reducer from Python functions over tuples. `identity` also names the fields."""
    state = [value.dtype for value in identity.values()]
    return Reducer(
        fields=tuple(identity),
        identity=tuple(identity.values()),
        lift=Function.trace(lift, operands),
        combine=Function.trace(combine, state, state),
        finish=Function.trace(finish, state),
        step=Function.trace(step, state, operands) if step else None,
        exact=exact,
    )
