"""The schedule primitives. Each edits a plan, and refuses an illegal step at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from autotune.compiler.errors import ScheduleError, unknown
from autotune.compiler.ir.definition import Definition
from autotune.compiler.schedule.dot_products import with_dot_product
from autotune.compiler.schedule.layout import Layout
from autotune.compiler.schedule.legality import attach_advice, violations
from autotune.compiler.schedule.matching import fitting, fitting_advice
from autotune.compiler.schedule.plan import GPU_ROLES, Loop, Nest, Plan, Role, Tail
from autotune.compiler.schedule.printer import format_plan
from autotune.compiler.targets.dot_products import DOT_PRODUCTS
from autotune.compiler.targets.instructions import INSTRUCTIONS
from autotune.compiler.transforms.inlining import cached, inlined

_PIECE_NAMES = {2: ("outer", "inner"), 3: ("outer", "middle", "inner")}


class Schedule:
    """A plan under construction. It starts as plain serial loops, each stage at the root."""

    def __init__(self, definition: Definition) -> None:
        self.plan = Plan.plain(definition)

    def __str__(self) -> str:
        return format_plan(self.plan)

    def __getitem__(self, stage: str) -> StageEditor:
        names = [nest.name for nest in self.plan.nests]
        if stage not in names:
            raise ScheduleError(unknown("stage", stage, names))
        return StageEditor(self, stage)

    @property
    def output(self) -> StageEditor:
        return self[self.plan.definition.output.name]

    def cache(
        self,
        source: str,
        at: Loop | None = None,
        scope: str | None = None,
        layout: Callable[..., Sequence[Any]] | None = None,
    ) -> StageEditor:
        """Add a stage that copies an input or a stage, and have their readers read the copy.

        for k: f(x[k]); for k: g(x[k])   ->   for k: C[k] = x[k]; for k: f(C[k]); for k: g(C[k])

        The copy keeps the source's dtype, and is computed at the loop `at`. With `scope="shared"`,
        a GPU block's threads make it together in shared memory, by default once for each block.
        Otherwise its place and its loops decide where it lives.

        `layout` is an index map, such as `lambda k, j: (j // 16, k, j % 16)`. Adding to an index
        pads it, as in `lambda i, k: (i, k + 8)`. By default the vector axis is innermost.
        """
        if scope not in (None, "shared"):
            raise ScheduleError(unknown("scope", str(scope), ["shared"]))
        plan, name = self.plan, f"{source}.cache"
        names = sorted({each for nest in plan.nests for each in nest.stage.sources})
        if source not in names:
            raise ScheduleError(unknown("input or stage", source, names))
        edited = cached(plan.definition, source, name, every_read=bool(scope))
        if name in names or len(edited.stages) == len(plan.nests):
            _refuse(f"cache {source!r}", "it has a copy already, or no stage reads it in a loop.")
        plan = plan.with_definition(edited)
        copy = replace(plan[name], cooperative=bool(scope))
        if at := at or (plan.output.parallel if scope else None):
            self[at.stage]._depth(at, f"cache {source!r} at {at.name!r}")
            copy = replace(copy, at=(at.stage, at.name))
        if layout:
            copy = replace(copy, layout=Layout.of(layout, len(copy.stage.kept)))
        self._adopt(f"cache {source!r}", plan.with_nest(copy))
        return self[name]

    def stage(self, source: str) -> None:
        """Have each GPU block copy its part of an input to shared memory, with coalesced loads.

        for thread: f(x[21 * thread + k])   ->   tile = x[...]; barrier; f(tile[21 * thread + k])
        """
        self.cache(source, scope="shared")

    def _adopt(self, attempt: str, plan: Plan) -> None:
        if reason := next(violations(plan, finished=False), None):
            _refuse(attempt, reason)
        self.plan = plan


@dataclass(frozen=True)
class StageEditor:
    """The primitives, applied to one stage of a schedule."""

    schedule: Schedule
    name: str

    @property
    def nest(self) -> Nest:
        return self.schedule.plan[self.name]

    @property
    def kept(self) -> tuple[Loop, ...]:
        return tuple(loop for loop in self.nest.loops if not loop.reduced)

    @property
    def reduced(self) -> tuple[Loop, ...]:
        return tuple(loop for loop in self.nest.loops if loop.reduced)

    def split(
        self, loop: Loop, *factors: int, names: Sequence[str] = (), tail: str = "peel"
    ) -> tuple[Loop, ...]:
        """Split a loop into an outer loop and one for each factor. Factors need not divide it.

        for k < 100   ->   split(k, 8)   ->   for k.outer < 13: for k.inner < 8

        `tail` is for the last elements, if they do not fill an unrolled or vector tile. "peel"
        gives them code of their own. "shift" moves the last tile inwards, and computes some again.
        "version", on an unrolled loop over a dynamic axis, has code for each number of iterations.
        "round_up" is for a stage that is computed at a GPU's block loop: it computes the block's
        tile whole along every kept axis, in the registers of the threads that read it.
        """
        attempt = f"split {loop.name!r}"
        depth = self._editable(loop, attempt)
        if not factors or not all(isinstance(f, int) and f >= 1 for f in factors):
            _refuse(attempt, f"factors are whole numbers of 1 or more, not {factors}.")
        if len(loop.pieces) > 1:
            _refuse(attempt, "it is fused. Split first, then fuse the pieces.")
        count = len(factors) + 1
        suffixes = _PIECE_NAMES.get(count, range(count))
        names = names or [f"{loop.name}.{suffix}" for suffix in suffixes]
        if len(names) != count:
            _refuse(attempt, f"it makes {count} loops, and {len(names)} names were given.")
        if tail not in tuple(Tail):
            _refuse(attempt, unknown("tail strategy", str(tail), Tail))
        own = self.nest.loops[depth]
        own = own if own.tail is Tail.ROUND_UP else replace(own, tail=Tail(tail))
        pieces = own.split(factors, names)
        self._splice(attempt, depth, 1, pieces)
        return pieces

    def fuse(self, *loops: Loop) -> Loop:
        """Fuse adjacent loops, all kept or all reduced, so that they can be parallelized as one.

        for i < 4: for j < 6   ->   fuse(i, j)   ->   for i*j < 24
        """
        name = "*".join(loop.name for loop in loops)
        attempt = f"fuse {name!r}"
        depths = [self._editable(loop, attempt) for loop in loops]
        if not depths or depths != list(range(depths[0], depths[0] + len(loops))):
            _refuse(attempt, f"give neighbours, outermost first. The order is: {self._names}")
        if len({loop.reduced for loop in loops}) > 1:
            _refuse(attempt, "the loops must be all kept or all reduced.")
        fused = Loop(self.name, name, sum((loop.pieces for loop in loops), ()), loops[0].reduced)
        if any(self.nest.loops[depth].tail is Tail.ROUND_UP for depth in depths):
            fused = replace(fused, tail=Tail.ROUND_UP)
        self._splice(attempt, depths[0], len(loops), (fused,))
        return fused

    def reorder(self, *loops: Loop) -> None:
        """Put the given loops in this order, in the positions that they hold now.

        for i: for k   ->   reorder(k, i)   ->   for k: for i
        """
        attempt = f"reorder to {', '.join(loop.name for loop in loops)}"
        depths = [self._depth(loop, attempt) for loop in loops]
        if len(set(depths)) < len(depths):
            _refuse(attempt, "a loop is named twice.")
        order = list(self.nest.loops)
        for place, depth in zip(sorted(depths), depths, strict=True):
            order[place] = self.nest.loops[depth]
        self._commit(attempt, replace(self.nest, loops=tuple(order)))

    def unroll(self, loop: Loop, *, apart: bool = False, in_order: bool = False) -> None:
        """Unroll a loop. Just inside a reduced loop, each reduced iteration gets an accumulator.

        for k < 2: f(k)   ->   f(0); f(1)

        With `apart`, each unrolled iteration reads its own share of the enclosing loop's range,
        which gives the memory system several streams to fetch at once. With `in_order`, the
        iterations run in sequence on one accumulator, as the loops around a register tile must.
        """
        self._set_role(loop, Role.REPEAT if in_order else Role.UNROLL, "unroll", apart=apart)

    def vectorize(self, loop: Loop) -> None:
        """Run the innermost loop in the lanes of a vector.

        for k < 8: f(k)   ->   f(<0, 1, ..., 7>)
        """
        self._set_role(loop, Role.VECTOR, "vectorize")

    def parallel(self, loop: Loop) -> None:
        """Run the outermost loop on the thread pool. On a reduced loop this is split-K (rfactor).

        for i: f(i)   ->   parallel for i: f(i)
        """
        self._set_role(loop, Role.PARALLEL, "parallelize")

    def bind(self, loop: Loop, axis: str) -> None:
        """Run a loop on a GPU's "block", "thread.x" or "thread.y" axis.

        for i < 64: f(i)   ->   f(thread.x)

        A reduced loop's threads combine their results by warp shuffles and shared memory, and its
        blocks through a workspace. The axis "threads" is all of a block's threads, for a
        cooperative copy. "matrix" tensorizes the loop with the instruction that fits the stage.
        """
        if axis not in GPU_ROLES:
            raise ScheduleError(unknown("GPU axis", axis, GPU_ROLES))
        if axis != Role.MATRIX:
            self._set_role(loop, Role(axis), "bind")
        elif rows := fitting(self.nest.stage):
            self.tensorize(loop, rows[0].name)
        else:
            _refuse(
                f"bind {loop.name!r}", f"it needs an instruction. {fitting_advice(self.nest.stage)}"
            )

    def tensorize(self, loop: Loop, instruction: str) -> None:
        """Compute a reduced loop, and the register tile inside it, with a matrix instruction.

        for k < 16: for i: for j: C[i, j] += A[i, k] * B[k, j]   ->   C = mma(A, B, C)

        A dot product replaces the innermost piece of a reduced axis, and leaves the tile as it is.
        The other pieces then count words, so shape them first.

        for k: for e < 4: C += A[4 * k + e] * B[4 * k + e]   ->   for k: C += dot(A4[k], B4[k])
        """
        if instruction in DOT_PRODUCTS:
            self._depth(loop, attempt := f"tensorize {loop.name!r}")
            edited = with_dot_product(self.schedule.plan, loop, DOT_PRODUCTS[instruction])
            self.schedule._adopt(attempt, edited)
            return
        if instruction not in INSTRUCTIONS:
            raise ScheduleError(
                unknown("instruction", str(instruction), [*INSTRUCTIONS, *DOT_PRODUCTS])
            )
        self._set_role(loop, Role.MATRIX, "tensorize", instruction=instruction)

    def compute_at(self, host: StageEditor, loop: Loop) -> None:
        """In each iteration of `loop`, compute just the region of this stage that it needs.

        for i: T[i] = ...; for i: use(T[i])   ->   for i: T = ...; use(T)

        `host` is the consumer: the stage that `loop` belongs to.
        """
        attempt = f"compute {self.name!r} at loop {loop.name!r}"
        if loop.stage != host.name:
            owner = f"{loop.stage!r}{' itself' if loop.stage == self.name else ''}"
            advice = attach_advice(self.schedule.plan, self.nest)
            _refuse(attempt, f"that loop belongs to {owner}, not to {host.name!r}.\n{advice}")
        host._depth(loop, attempt)
        self._commit(attempt, replace(self.nest, at=(host.name, loop.name)))

    def slide(self, loop: Loop) -> None:
        """Let the stages that are computed at `loop` reuse the rows of its earlier iterations.

        for y: B[0] = f(y); B[1] = f(y + 1); use(B[0], B[1])
          ->   B[0] = f(0); for y: B[(y + 1) % 2] = f(y + 1); use(B[y % 2], B[(y + 1) % 2])

        Each stage is stored in a rolling buffer, which holds only the rows that are still needed.
        """
        self._edit(loop, f"slide along {loop.name!r}", sliding=True)

    def partition(self, loop: Loop) -> None:
        """Give the iterations that touch no border a version with no clamps or tests of indices.

        for j: f(x[max(j - 1, 0)])   ->   for j: if j >= 1: f(x[j - 1]) else: f(x[max(j - 1, 0)])
        """
        self._edit(loop, f"partition {loop.name!r}", partitioned=True)

    def inline(self) -> None:
        """Compute an elementwise stage wherever it is read.

        for i: P[i] = x[i] * 2; for i: use(P[i])   ->   for i: use(x[i] * 2)
        """
        attempt, plan = f"inline {self.name!r}", self.schedule.plan
        if self.nest.stage.reducer or self.nest.stage.scan or not plan.readers(self.name):
            _refuse(attempt, "only an elementwise stage that another reads can be. See compute_at.")
        if any(plan.attached(loop) for loop in self.nest.loops):
            _refuse(attempt, "other stages are computed at its loops.")
        self.schedule._adopt(attempt, plan.with_definition(inlined(plan.definition, [self.name])))

    def store_in_output(self) -> None:
        """Hold this stage's values in the output's memory, until the output replaces them.

        E[j] = f(j); ...; y[j] = g(E[j])   ->   y[j] = f(j); ...; y[j] = g(y[j])
        """
        self._commit(f"store {self.name!r} in the output", replace(self.nest, in_output=True))

    def store_in_panels(self, width: int) -> None:
        """Pack the vector axis in panels of `width`, so that a register tile reads contiguously.

        P[j, k]   ->   P[j // width, k, j % width]
        """
        attempt, last = f"store {self.name!r} in panels", self.nest.layout.inner[-1]
        if last.dimension is not None:
            _refuse(attempt, "it has an index map. Write the panels in that.")
        layout = self.nest.layout.with_innermost(modulus=_size(attempt, width))
        self._commit(attempt, replace(self.nest, layout=layout))

    def pad(self, elements: int) -> None:
        """Leave a gap after each innermost run, so that a column spreads over the memory's banks.

        S[i * 32 + k]   ->   S[i * 40 + k]
        """
        attempt = f"pad {self.name!r}"
        layout = self.nest.layout.with_innermost(padding=_size(attempt, elements))
        self._commit(attempt, replace(self.nest, layout=layout))

    def pipeline(self, slots: int) -> None:
        """Software-pipeline a stage in shared memory, with `slots` pipeline stages.

        for k: S = x[k]; use(S)   ->   S[0] = x[0]; for k: S[k + 1 & 1] = x[k + 1]; use(S[k & 1])

        The stage is fetched `slots - 1` iterations ahead, asynchronously where it is a plain copy.
        """
        attempt = f"pipeline {self.name!r}"
        self._commit(attempt, replace(self.nest, pipeline_stages=_size(attempt, slots)))

    def in_whole_tiles(self) -> None:
        """Compute a full tile for each GPU block, in the registers of the threads that read it.

        It gives every kept loop the tail strategy "round_up": see `split`.
        """
        loops = (x if x.reduced else replace(x, tail=Tail.ROUND_UP) for x in self.nest.loops)
        self._commit(f"compute {self.name!r} in tiles", replace(self.nest, loops=tuple(loops)))

    def stream(self) -> None:
        """Write an output with non-temporal stores, so that a CPU does not read its lines first.

        It takes effect for whole vectors that are aligned to their size.
        """
        if not self.schedule.plan.is_output(self.nest):
            _refuse(f"stream {self.name!r}", "only an output can bypass the caches.")
        self._commit(f"stream {self.name!r}", replace(self.nest, non_temporal=True))

    def prefetch(self, distance: int) -> None:
        """Prefetch each cache line of an input or an output `distance` bytes before it is used.

        for k: f(x[k])   ->   for k: prefetch x[k + 256]; f(x[k])
        """
        if type(distance) is not int or distance < 0:
            _refuse(f"prefetch in {self.name!r}", f"a distance is 0 or more bytes, not {distance}.")
        self._commit(f"prefetch in {self.name!r}", replace(self.nest, prefetch=distance))

    def two_pass(self) -> None:
        """Read the innermost reduced loop twice, with the reducer's two cheaper passes.

        for k: best = better(best, x[k])   ->   for k: top = max(top, x[k]); for k: find top
        """
        attempt, reducer = f"reduce {self.name!r} in two passes", self.nest.stage.reducer
        if reducer is None or reducer.two_pass is None:
            _refuse(attempt, "it has no reducer that offers them.")
        self._commit(attempt, replace(self.nest, two_pass=True))

    @property
    def _names(self) -> str:
        return ", ".join(loop.name for loop in self.nest.loops)

    def _depth(self, loop: Loop, attempt: str) -> int:
        for depth, own in enumerate(self.nest.loops):
            if (own.stage, own.name, own.pieces) == (loop.stage, loop.name, loop.pieces):
                return depth
        reason = f"it belongs to {loop.stage!r}" if loop.stage != self.name else "it was replaced"
        _refuse(attempt, f"{reason}. The loops of {self.name!r} are: {self._names}")

    def _editable(self, loop: Loop, attempt: str) -> int:
        depth = self._depth(loop, attempt)
        own = self.nest.loops[depth]
        has_role = own.role is not Role.SERIAL or own.sliding or own.partitioned
        if has_role or self.schedule.plan.attached(loop):
            _refuse(attempt, f"{loop.name!r} has a role or holds a stage. Shape the loops first.")
        return depth

    def _set_role(self, loop: Loop, role: Role, verb: str, **fields: Any) -> None:
        attempt = f"{verb} {loop.name!r}"
        depth = self._depth(loop, attempt)
        if (present := self.nest.loops[depth].role) is not Role.SERIAL:
            _refuse(attempt, f"a loop has one role, and this one's is {present}.")
        self._edit(loop, attempt, role=role, **fields)

    def _edit(self, loop: Loop, attempt: str, **fields: Any) -> None:
        depth = self._depth(loop, attempt)
        self._splice(attempt, depth, 1, (replace(self.nest.loops[depth], **fields),))

    def _splice(self, attempt: str, depth: int, count: int, new: tuple[Loop, ...]) -> None:
        loops = self.nest.loops[:depth] + new + self.nest.loops[depth + count :]
        if len({loop.name for loop in loops}) < len(loops):
            _refuse(attempt, f"two loops would share a name. These are taken: {self._names}")
        self._commit(attempt, replace(self.nest, loops=loops))

    def _commit(self, attempt: str, nest: Nest) -> None:
        self.schedule._adopt(attempt, self.schedule.plan.with_nest(nest))


def _size(attempt: str, size: int) -> int:
    if type(size) is not int or size < 1:
        _refuse(attempt, f"it takes a whole number of 1 or more, not {size!r}.")
    return size


def _refuse(attempt: str, reason: str) -> NoReturn:
    raise ScheduleError(f"cannot {attempt}: {reason}")
