"""Matching a stage's formula against the instruction table."""

from autotune.compiler.ir.definition import Read, Stage
from autotune.compiler.ir.expr import Dot, Op
from autotune.compiler.targets.dot_products import DOT_PRODUCTS
from autotune.compiler.targets.instructions import INSTRUCTIONS, Instruction


def operands(stage: Stage, instruction: Instruction) -> tuple[Read, ...]:
    """The reads, if the stage is a sum of products that the instruction can compute.

    The first factor may be a sum of fields of one stage. Each then takes an instruction.
    """
    term = stage.values[0]
    if isinstance(term, Dot):
        row, words = DOT_PRODUCTS[term.name], [own for own in term.args if isinstance(own, Read)]
        orders = {(row.right, row.left): words[::-1], (row.left, row.right): words}
        return tuple(orders.get(instruction.factors, ())) if len(words) == 2 else ()
    if not (stage.is_sum and isinstance(term, Op) and term.name == "mul"):
        return ()
    first, *others = term.args
    while isinstance(first, Op) and first.name == "add":
        first, *others = (*first.args, *others)
    reads, kinds = [], set()
    for factor in (first, *others):
        match factor:
            case Op(conversion, (Read() as read,)):
                reads.append(read)
                kinds.add((conversion, read.dtype))
            case _:
                return ()
    wanted = {(f.conversion, f.dtype) for f in (instruction.left, instruction.right)}
    one_array = len({(read.source.name, read.plain_axes) for read in reads[:-1]}) == 1
    fits = one_array and kinds == wanted and term.dtype is instruction.sums.dtype
    return tuple(reads) if fits else ()


def fitting(stage: Stage) -> list[Instruction]:
    return [row for row in INSTRUCTIONS.values() if operands(stage, row)]


def fitting_advice(stage: Stage) -> str:
    if rows := fitting(stage):
        return f"The instructions that fit {stage.name!r} are: {', '.join(r.name for r in rows)}"
    return (
        f"No instruction fits {stage.name!r}. These sum the products of two arrays' elements: "
        + ", ".join(INSTRUCTIONS)
    )
