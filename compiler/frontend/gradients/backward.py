"""The backward pass over a formula's tensors."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce

from autotune.compiler.frontend.gradients import reducing
from autotune.compiler.frontend.gradients.elements import Seeds, read_adjoints
from autotune.compiler.frontend.gradients.reads import adjoint_of_array
from autotune.compiler.frontend.gradients.scanning import of_scan
from autotune.compiler.frontend.gradients.separating import separated
from autotune.compiler.frontend.promotion import convert
from autotune.compiler.frontend.storing import element_of
from autotune.compiler.frontend.values import Tensor, Value, compute
from autotune.compiler.ir.extents import most
from autotune.compiler.ir.formula import Term, substitute, walk


def gradients(
    outputs: Sequence[Term], seeds: Sequence[Tensor], inputs: Sequence[Term]
) -> list[Tensor | None]:
    """The gradient of each input, given one for each output. It is None where no float leads."""
    backward = _Backward(outputs := separated(outputs), inputs)
    for output, seed in zip(outputs, seeds, strict=True):
        backward.shares[output].append(seed)
    for term in reversed(backward.terms):
        backward.visit(term)
    return [backward.adjoint(own) if own in backward.shares else None for own in inputs]


def _active(terms: Iterable[Term], inputs: Sequence[Term]) -> set[Term]:
    """The floats that depend on the inputs through floats, or else through their bits."""
    found, touched = set(inputs), set(inputs)
    for term in terms:
        if not touched.isdisjoint(term.args) and not term.for_gradients:
            touched.add(term)
            if term.op == "scan" or term.dtype.is_float:
                found |= {term} if term.op == "bits" or found.intersection(term.args) else set()
    return found


class _Backward:
    def __init__(self, outputs: Sequence[Term], inputs: Sequence[Term]) -> None:
        self.terms = walk(outputs)
        self.shares = defaultdict[Term, list[Tensor]](list)  # of each array's adjoint
        self._active = _active(self.terms, inputs)
        self._of_fields = defaultdict[Term, dict[int, Value]](dict)  # adjoints, for each scan

    def adjoint(self, array: Term) -> Tensor:
        def element(*point: Value) -> Value:
            own = (share[point]._term for share in self.shares[array])
            wide = (Value(convert(each, array.dtype.computed)) for each in own)
            return reduce(operator.add, wide, *(() if self.shares[array] else [Value(zero)]))

        zero = Term("const", (), array.dtype.computed, 0.0)
        found: Tensor = compute(array.shape, element)
        return found

    def visit(self, term: Term) -> None:
        if term in self._of_fields:
            own, *operands, along = term.args
            elements = substitute(operands, {own: along})
            self._active.update(_active(walk(elements, stop=["compute"]), [*self._active]))
            found = of_scan(term, self._of_fields[term])
            self._spread([(elements[n], adjoint) for n, adjoint in found.items()], term.free)
        elif term.op == "compute" and term in self.shares and term in self._active:
            self._visit_tensor(term)

    def _visit_tensor(self, tensor: Term) -> None:
        body, *axes = tensor.args
        adjoint, result = element_of(self.adjoint(tensor), axes), element_of(Tensor(tensor), axes)
        if body.op in ("scan", "result"):
            scan, place = (body, 0) if body.op == "scan" else (body.args[0], body.detail)
            self._of_fields[scan][place] = adjoint
        elif body.op == "reduce":
            seed = body.args[-1], reducing.of_reduction(body, adjoint)
            self._spread([seed], [*axes, *body.binds])
        elif body.op == "scatter":
            seed = body.args[-3], reducing.of_scatter(body, adjoint, result)
            self._spread([seed], [*body.binds, *(a for a in axes if a is not body.args[-1])])
        else:
            self._spread([(body, adjoint)], axes, {body: result})

    def _spread(
        self, seeds: Seeds, loops: Sequence[Term], known: dict[Term, Value] | None = None
    ) -> None:
        """Hand the adjoints of some elements on to the arrays that they read."""
        for read, adjoint in read_adjoints(seeds, self._active.__contains__, known):
            if (array := read.args[0]) in self._active:
                shares = self.shares[array]
                if all(map(most, (*array.shape, *(axis.detail for axis in loops)))):
                    shares.append(adjoint_of_array(read, adjoint, loops))
