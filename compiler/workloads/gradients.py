"""The workload of a call's backward pass."""

from autotune.compiler.operators.gradients import NoPathError, gradient_of, wrt_name
from autotune.compiler.workloads.workload import Workload


def backward_of(
    forward: Workload, wanted: tuple[int, ...]
) -> tuple[Workload | None, tuple[int, ...]]:
    """For those of the wanted inputs that have a gradient; and their places."""
    operator, options = gradient_of(forward.operator), forward.options
    types = [*forward.signature, *(own for own in forward.results if own.dtype.is_float)]
    every = tuple(place for place, own in enumerate(forward.signature) if own.dtype.is_float)
    while wanted:
        chosen = {} if wanted == every else {wrt_name(forward.operator): wanted}
        try:
            return Workload.of(operator, types, options | chosen), wanted
        except NoPathError as error:
            wanted = tuple(place for place in wanted if place != error.place)
    return None, ()
