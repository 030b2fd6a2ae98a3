"""Tests a user's reducer on sample data, since kernels combine its states in any order."""

from collections.abc import Mapping, Sequence

import numpy as np

from autotune.compiler.ir.dtypes import Array, DType
from autotune.compiler.ir.formula import REDUCING, Fold, Term, walk
from autotune.compiler.reference.estimates import Estimate
from autotune.compiler.reference.evaluate import combined, evaluate_terms
from autotune.compiler.reference.reducing import State, spread

SAMPLES = 256

Tree = str | tuple["Tree", "Tree"]  # a state by name, or two combined

# Each violation, and two ways to combine states that must agree.
_LAWS: tuple[tuple[str, Tree, Tree], ...] = (
    ("is not associative", (("a", "b"), "c"), ("a", ("b", "c"))),
    ("is not associative", (("a", "b"), ("c", "d")), ("a", ("b", ("c", "d")))),
    ("has the wrong identity", "a", ("identity", "a")),
    ("has the wrong identity", "a", ("a", "identity")),
    ("has the wrong identity", "identity", ("identity", "identity")),
    ("is not commutative (ties need an index to break them)", ("a", "b"), ("b", "a")),
)
_FROM_OUTSIDE = ("slot", "axis", "scalar", "read", "fetch", "result", *REDUCING)


def broken_law(fold: Fold, lifted: Sequence[Term], *, commutes: bool = True) -> str | None:
    """What is wrong with the reducer, for the states that `lifted` gives from sample operands."""
    rng = np.random.default_rng(0)
    leaves = [term for term in walk(lifted, stop=_FROM_OUTSIDE) if term.op in _FROM_OUTSIDE]
    with np.errstate(all="ignore"):
        states = {"identity": evaluate_terms(fold.identity, {})}
        for name in "abcd":
            states[name] = evaluate_terms(lifted, {t: _samples(rng, t.dtype) for t in leaves})
        states = {name: [spread(f, (SAMPLES,)) for f in own] for name, own in states.items()}
        # Samples for which `lift` gives NaN, such as the log of a negative one, are ignored.
        usable = np.all([f.value == f.value for own in states.values() for f in own], axis=0)
        for violation, *trees in _LAWS if commutes else _LAWS[:-1]:
            one, other = (_value(fold, tree, states) for tree in trees)
            differ = usable & np.any(list(map(_differ, one, other)), axis=0)
            if differ.any():
                named = [(name, states[name]) for name in "abcd" if repr(name) in repr(trees)]
                named += [(_text(trees[0]), one), (_text(trees[1]), other)]
                shown = dict.fromkeys(f"{n} = {_shown(own, differ.argmax())}" for n, own in named)
                return f"{violation}. Writing + for its combine: {', '.join(shown)}."
    return None


def _value(fold: Fold, tree: Tree, states: Mapping[str, State]) -> State:
    if isinstance(tree, str):
        return states[tree]
    joined = combined(
        fold, _value(fold, tree[0], states), _value(fold, tree[1], states), roundings=8
    )
    return [spread(field, (SAMPLES,)) for field in joined]


def _samples(rng: np.random.Generator, dtype: DType) -> Estimate:
    """Few distinct values, so that ties are common. An integer may be an index, so it is >= 0."""
    if dtype.is_float:
        return Estimate.exactly(rng.choice([-2.5, -1.0, 0.25, 0.5, 1.0, 2.0, 3.75], SAMPLES))
    most = min(int(dtype.highest), 9)
    return Estimate.exactly(rng.integers(0, most + 1, SAMPLES).astype(dtype.numpy))


def _differ(one: Estimate, other: Estimate) -> Array:
    gap = np.abs(np.subtract(one.value, other.value, dtype=np.float64))
    error = one.error + other.error
    same = (one.value == other.value) | (np.isnan(one.value) & np.isnan(other.value))
    return np.asarray(~(same | (gap <= error) | ~np.isfinite(error)))


def _text(tree: Tree, inner: bool = False) -> str:
    if isinstance(tree, str):
        return tree
    text = f"{_text(tree[0], True)} + {_text(tree[1], True)}"
    return f"({text})" if inner else text


def _shown(state: State, sample: np.intp) -> str:
    return f"({', '.join(f'{field.value[sample]:g}' for field in state)})"
