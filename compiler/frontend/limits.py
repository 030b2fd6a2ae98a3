"""The limits on a formula's size that only the whole formula can decide."""

from collections import Counter
from collections.abc import Sequence

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.ir.accesses import accesses, elements, is_view, points, source_of
from autotune.compiler.ir.formula import (
    MAX_DEPTH,
    MAX_TENSORS,
    REDUCING,
    STAGES,
    TOO_DEEP,
    TOO_MANY_TENSORS,
    Term,
    walk,
)

MAX_STAGES = 128  # one that is computed inside another takes more of Python's stack to lower


def check_limits(outputs: Sequence[Term]) -> None:
    terms = walk(outputs)
    if sum(term.op == "compute" for term in terms) > MAX_TENSORS:
        raise InvalidValueError(TOO_MANY_TENSORS)
    stages = _stages(terms, outputs)
    if len(stages) > MAX_STAGES:
        raise InvalidTypeError(
            f"a definition has at most {MAX_STAGES} stages, not {len(stages)}. Each reduction is "
            "one, and so is each computed tensor that is read more than once. Split the operator."
        )
    if _inlined_depth(outputs, stages) > MAX_DEPTH:
        raise InvalidValueError(TOO_DEEP)


def _stages(terms: Sequence[Term], outputs: Sequence[Term]) -> list[Term]:
    """What may need storage: reductions, and arithmetic that is read more than once."""
    places = Counter(outputs)
    loads = Counter({output: elements(output) for output in outputs})
    found = []
    for stage in (term for term in reversed(terms) if term.op in STAGES):
        if is_view(stage):  # its readers read its source
            readers, count = places[stage], loads[stage]
        else:
            readers, count = 1, points(stage.loops)
            reused = places[stage] > 1 or loads[stage] > count
            if stage.op in REDUCING or (stage.op == "compute" and reused):
                found.append(stage)
        for source in map(source_of, accesses(stage)):
            places[source] += readers
            loads[source] += count
    return found


def _inlined_depth(outputs: Sequence[Term], stages: Sequence[Term]) -> int:
    """The longest chain of operations in a stage, once all other computes are inlined.

    It counts the released terms, so that correcting a function refuses no definition.
    """
    stored = {stage.as_released for stage in stages}
    depths: dict[Term, int] = {}
    for term in walk(outputs, released=True):
        args = [arg.as_released for arg in term.args]
        deepest = max((depths[arg] for arg in args if arg not in stored), default=0)
        inlined = term.op == "read" and args[0].op == "compute" and args[0] not in stored
        # Linear indices compose into one, but computed ones nest.
        vanishes = term.op == "compute" or (inlined and all(index.linear for index in args[1:]))
        depths[term] = deepest if vanishes else deepest + 1
    return max(depths.values())
