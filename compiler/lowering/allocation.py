"""Allocates a stage's storage. Where the stage is computed decides the scope."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.compiler.ir.loopir import Scope
from autotune.compiler.lowering.context import TileBounds
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.lowering.threads import Threads
from autotune.compiler.schedule.plan import Nest, Plan, Role


def allocate(plan: Plan, nest: Nest, threads: Threads, region: Sequence[TileBounds]) -> Storage:
    code, fields = threads.code, nest.stage.fields
    threaded = [loop.pieces[0].axis for loop in nest.loops if loop.threaded and not loop.reduced]
    if nest.at is None:
        scope = Scope.OUTPUT if nest in plan.packed_once.values() else Scope.WORKSPACE
        storage = Storage.allocate(code, fields, region, scope)
    elif nest.has(Role.THREADS):
        storage = Storage.allocate(code, fields, region, Scope.SHARED, nest.pipeline_stages)
    elif threaded and not plan.is_private(nest):
        teams = threads.group([loop.role for loop in plan.threads_around(nest)])
        storage = Storage.allocate(code, fields, region, Scope.SHARED, teams.size)
        storage = replace(storage, team=teams.member)
    else:
        private = tuple(n for n, axis in enumerate(nest.stage.kept) if axis.name in threaded)
        storage = replace(Storage.allocate(code, fields, region, Scope.LOCAL), private=private)
    return storage.laid_out(nest.stored_layout).for_states_of(nest.stage).reusing(code, nest.name)
