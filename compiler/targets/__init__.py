"""The machines that code is made for, as plain data, and the text that names one.

Read `cpu`, `cuda` and then the instruction table: `dot_products` and `instructions`. No driver is
asked here: `runtime.devices` fills in a real GPU's limits.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.targets.cpu import CpuTarget, cpu_target
from autotune.compiler.targets.cuda import CudaTarget, assumed_gpu
from autotune.compiler.targets.dot_products import DOT_PRODUCTS, WORD_BYTES, DotProduct

Target = CpuTarget | CudaTarget

_FORMS = re.compile(
    r"cpu(?::threads=(?P<threads>.+))?|(?P<gpu>cuda(?:-sim)?)(?::sm_(?P<sm>[1-9]\d{1,2}))?"
)


class TargetName(NamedTuple):
    kind: str  # cpu, cuda or cuda-sim
    threads: str | None
    chip: int | None  # 80 for sm_80


def dot_products_of(target: Target) -> list[DotProduct]:
    """The instruction table's rows that a target has, for its widest vectors."""
    lanes = target.vector_bytes // WORD_BYTES if isinstance(target, CpuTarget) else 1
    rows = DOT_PRODUCTS.values()
    return [row for row in rows if row.feature in target.features and row.lanes == lanes]


def parse_target(text: str) -> TargetName:
    if not (match := _FORMS.fullmatch("".join(str(text).lower().split()))):
        raise InvalidValueError(
            f"unknown target {text!r}. Write cpu, cpu:threads=4, cuda, cuda:sm_80 or cuda-sim. "
            "Only an export can be for another processor, such as cpu:aarch64."
        )
    chip = int(match["sm"]) if match["sm"] else None
    return TargetName(match["gpu"] or "cpu", match["threads"], chip)


def resolve_target(target: str = "cpu", threads: int | None = None) -> Target:
    """This machine's processor, or a GPU with the usual limits of its architecture."""
    name = parse_target(target)
    if name.kind == "cpu":
        return cpu_target(name.threads, threads)
    if threads is not None:
        raise InvalidValueError(f"threads={threads} is for a CPU, and the target is {target!r}.")
    return replace(assumed_gpu(name.chip), simulated=name.kind == "cuda-sim")
