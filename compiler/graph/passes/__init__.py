"""From an imported graph to closed global functions, whose work is all in fused groups.

Read `pruning`, `lifting`, `attending` and `fusing`, which run in that order. `segmenting` prepares
a module for memory planning, and `outlining` is a tool for it and for `fusing`.
"""

from autotune.compiler.graph.checking import check
from autotune.compiler.graph.ir import Module
from autotune.compiler.graph.passes.attending import find_attention
from autotune.compiler.graph.passes.fusing import fuse
from autotune.compiler.graph.passes.lifting import lift_lambdas
from autotune.compiler.graph.passes.pruning import drop_dead_code

PASSES = (drop_dead_code, lift_lambdas, find_attention, fuse)


def optimized(module: Module, *, attention: bool = True) -> Module:
    """Without `attention`, its products and its softmax stay the layers that records may be for."""
    for each in PASSES:
        module = each(module) if attention or each is not find_attention else module
    check(module)
    return module
