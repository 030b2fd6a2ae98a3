"""A stage's expressions at a cursor: reads become loads, and indices become positions."""

import math
from collections.abc import Mapping
from dataclasses import replace

from autotune.compiler.definition import Input, Read, Stage
from autotune.compiler.dtypes import DType
from autotune.compiler.expr import Expr, Index, Op, Var, cast, minimum, nodes, op, substitute
from autotune.compiler.indices import as_quotient, taken_apart
from autotune.compiler.loopir import ROWS, Load, Prefetch, Ramp, Shuffle
from autotune.compiler.lowering.builder import Builder, Visit
from autotune.compiler.lowering.cursor import Cursor, Window
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.reducer import Values


def values_at(code: Builder, values: Values, held: Mapping[str, Storage], at: Cursor) -> Values:
    def position(index: Index, dtype: DType) -> Expr:
        start, stride = index.at(at.starts), index.factor(at.vector)
        return Ramp(start, stride, at.lanes, dtype) if stride else cast(start, dtype)

    def is_uniform(form: Index, divisor: int) -> bool:
        """Whether no multiple of the divisor can fall between the first lane and the last."""
        start = form.at(at.starts)
        grain = math.gcd(divisor, *(factor for _, factor in start.terms))
        return 0 <= start.offset % grain + form.factor(at.vector) * (at.active - 1) < grain

    def locate(node: Expr, visit: Visit) -> Expr | None:
        if (quotient := as_quotient(node)) and is_uniform(*quotient):
            return quotient[0].at(at.starts) / quotient[1]
        match node:
            case Read(source):
                return _load(code, node, held[source.name], at, visit)
            case Op("cast", (Index() as index,), dtype) if not dtype.is_float:
                return position(index, dtype)
            case Index():
                return position(node, node.dtype)
        return None

    return code.evaluate(values, locate)


def prefetch_gathered(
    code: Builder,
    stage: Stage,
    held: Mapping[str, Storage],
    at: Cursor,
    distance: int,
    whole: Mapping[str, Window],
) -> None:
    """Where an input says which row to read, ask for the row of a point `distance` bytes on.

    No hardware can guess those rows.
    """
    for read in (read for read in stage.reads if isinstance(read.source, Input)):
        lookups = [node for node in nodes(*read.indices) if isinstance(node, Read)]
        walked = {axis for lookup in lookups for axis in lookup.plain_axes}
        axis = next((axis for axis in stage.axes if axis.name in walked), None)
        if not axis or at.vector in walked or any(isinstance(x.source, Stage) for x in lookups):
            continue
        step = max(distance * axis.extent // (stage.points * read.dtype.size), 1)
        point: dict[str, Expr] = {each.name: each.index for each in stage.axes}
        size = whole[axis.name].size
        last = Var(ROWS) * size.factor(ROWS) - 1 if size.terms else axis.extent - 1
        point[axis.name] = minimum(axis.index.plus(step), last)
        (later,) = values_at(code, substitute([read], point), held, at)
        if isinstance(later, Load):
            code.add(Prefetch(later.buffer, later.index))


def _load(code: Builder, read: Read, storage: Storage, at: Cursor, visit: Visit) -> Expr:
    """One load, unless a computed index differs among the lanes. Then each lane has its own."""
    computed: dict[str, Expr] = {}

    def as_form(index: Expr) -> Index:
        form, parts = taken_apart(index)
        for value, factor in parts:
            computed[name := f"${len(computed)}"] = code.let("index", visit(value))
            form = form.plus(Index.of(name), factor)
        return form

    forms = tuple(map(as_form, read.indices))

    def load(cursor: Cursor, lane: int) -> Expr:
        for name, value in computed.items():
            own = Shuffle((value,), (lane,)) if value.lanes > 1 else value
            cursor = cursor.moved(name, Window.whole(1).part(code.index("index", own), 1, 1))
        return storage.at(forms, cursor)[read.field]

    if at.vector is None or all(value.lanes == 1 for value in computed.values()):
        return load(at, 0)
    window, scalar = at.windows[at.vector], replace(at, vector=None, lanes=1)
    lanes = [
        load(scalar.moved(at.vector, window.part(window.start.plus(lane), 1, 1)), lane)
        for lane in range(at.active)
    ]
    return op("pack", *lanes, *[lanes[0]] * (at.lanes - at.active))
