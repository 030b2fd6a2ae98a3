"""Numbers that describe a plan without compiling it, in terms that hold across shapes."""

import math

from autotune.compiler.ir.definition import Definition, Read
from autotune.compiler.ir.expr import Index, axes_in
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.schedule.footprint import Footprint, task_count
from autotune.compiler.schedule.plan import Nest, Plan, Role
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.search_space.analysis.costs import cost, distinct_reads, work
from autotune.search_space.analysis.strides import load_price


def facts(definition: Definition) -> dict[str, float]:
    """What a workload is like, whatever its schedule."""
    main = max(definition.stages, key=work)
    return {
        "bytes": sum(array.type.nbytes for array in definition.arguments),
        "work": sum(map(work, definition.stages)),
        "stages": len(definition.stages),
        "reductions": sum(bool(stage.reducer) for stage in definition.stages),
        "rows": math.prod(main.shape[:-1]),
        "columns": main.shape[-1],
        "depth": math.prod(axis.extent for axis in main.reduced),
        "constants": len(definition.constants),
        "element_bytes": min(array.type.dtype.size for array in definition.inputs),
    }


def ratios(plan: Plan, needs: Footprint, target: Target) -> dict[str, float]:
    """What a schedule asks of the hardware. `main` is its heaviest stage."""
    main = max(plan.nests, key=lambda nest: work(nest.stage))
    root = plan.root_of(main)
    extents, tasks = plan.extents(main), max(task_count(plan, root), 1)
    serial = [n for n, x in enumerate(main.loops) if x.role is Role.SERIAL and extents[x.name] > 1]
    threads = math.prod(plan.block_shape(root).values())
    if isinstance(target, CpuTarget):
        cores, (near, far, _), local = target.threads, target.caches, needs.stack_bytes
    else:
        cores, near, far = target.processors, target.shared_bytes, target.l2_bytes
        local = needs.shared_bytes
    least = max(sum(work(nest.stage) for nest in plan.nests), 1)
    return {
        "instructions": 128 * sum(_instructions(plan, nest) for nest in plan.nests) / least,
        "code_size": sum((cost(n.stage) + 2) * needs.tiles[n.name] for n in plan.nests),
        "phases": len(plan.roots),
        "threads": threads,
        "tasks_per_core": tasks / cores,
        "imbalance": 16 * (ceil_div(tasks, cores) * cores / tasks - 1),
        "task_run": plan.spans(root, 1)[root.stage.kept[-1].name],
        "local_over_near_cache": sum(local[nest.name] for nest in plan.phase(root)) / near,
        "workspace_over_l2": needs.workspace_bytes / far,
        "main.lanes": math.prod(extents[x.name] for x in main.loops if x.role is Role.VECTOR),
        "main.unroll": math.prod(extents[x.name] for x in main.loops if x.role is Role.UNROLL),
        "main.threads": math.prod(extents[x.name] for x in main.loops if x.threaded),
        "main.trips": extents[main.loops[serial[-1]].name] if serial else 1,
        "main.inner_over_near_cache": _bytes(main, plan.spans(main, max(serial, default=0))) / near,
        "main.visit_over_l2": _bytes(main, plan.spans(main)) / far,
        "main.passes": main.two_pass,
        "main.prefetch": main.prefetch,
    }


def _instructions(plan: Plan, nest: Nest) -> float:
    """The vector instructions that a stage runs, with what halos and tails repeat."""
    extents, visits = plan.extents(nest), 1
    for name, loop in plan.enclosing(nest):
        consumer = plan[name]
        outer = plan.extents(consumer)
        visits *= math.prod(outer[x.name] for x in consumer.loops[: consumer.depth(loop) + 1])
    vector = next((x.pieces[0].axis for x in nest.loops if x.role is Role.VECTOR), "")
    unrolled = [loop for loop in nest.loops if loop.role is Role.UNROLL]
    each = cost(nest.stage) + 1 / math.prod(extents[loop.name] for loop in unrolled)
    for read in distinct_reads(nest.stage):
        shared = (extents[x.name] for x in unrolled if x.pieces[0].axis not in axes_in(read))
        each += (2 if load_price(read, vector, {}) > 1 else 1) / math.prod(shared)
    return (
        visits * each * math.prod(extents[x.name] for x in nest.loops if x.role is not Role.VECTOR)
    )


def _bytes(nest: Nest, spans: dict[str, int]) -> int:
    """How much a stage reads over a box of its points."""

    def size(read: Read) -> int:
        forms = (index if isinstance(index, Index) else Index() for index in read.indices)
        lengths = (1 + sum(abs(n) * max(spans[a] - 1, 0) for a, n in form.terms) for form in forms)
        return math.prod(lengths) * read.dtype.size

    return sum({read.source.name: size(read) for read in nest.stage.reads}.values())
