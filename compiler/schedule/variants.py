"""Variants of a schedule: for a dynamic number of rows, or for strided inputs.

Neither changes the order in which a row is reduced, so the results stay the same bit for bit.
"""

from collections.abc import Sequence
from dataclasses import replace

from autotune.compiler.errors import ScheduleError
from autotune.compiler.ir.extents import ROWS, Symbol
from autotune.compiler.ir.hints import hinted
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.schedule.cooperative import is_dense_run
from autotune.compiler.schedule.legality import violations
from autotune.compiler.schedule.plan import Plan, Strides
from autotune.compiler.transforms.batching import batch_dimensions, resized
from autotune.compiler.transforms.inlining import inlined


def batched(plan: Plan, rows: int, most: int) -> Plan:
    """Turn a plan for `rows` rows, which may be dynamic, into one for 1 to at least `most` rows.

    `most` is raised to cover the largest split factor along the rows, so that a still larger one
    would change only the outermost loop.
    """
    dimensions, refusal = batch_dimensions(plan.definition), "cannot vary the schedule's rows"
    if not dimensions:
        raise ScheduleError(f"{refusal}: they depend on each other.")
    for nest in (nest for nest in plan.nests if nest.name in dimensions):
        axis = nest.stage.kept[dimensions[nest.name]]
        strides = (p.stride for loop in nest.loops for p in loop.pieces if p.axis == axis.name)
        most = max(most, ceil_div(max(strides), axis.extent // rows))
    wanted = hinted(Symbol(ROWS, 1, most).extent)
    plan = plan.with_definition(resized(plan.definition, rows, wanted))
    if violation := next(violations(plan), None):
        raise ScheduleError(f"{refusal}: {violation}")
    return plan


def strided(plan: Plan, strides: Sequence[Strides]) -> Plan:
    """The plan for inputs with these strides, along the dimensions of the plan's definition."""
    names = (source.name for source in plan.definition.inputs)
    given = tuple((name, own) for name, own in zip(names, strides, strict=False) if own)
    # Such a copy is there only to coalesce the loads of a dense input.
    runs = [nest for nest in plan.nests if is_dense_run(plan, nest)]
    if useless := [nest.name for nest in runs if nest.stage.sources.keys() & dict(given)]:
        plan = plan.with_definition(inlined(plan.definition, useless))
    return replace(plan, strides=given)
