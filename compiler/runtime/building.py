"""From a plan to a callable kernel. A hit in the disk cache imports no lowering or codegen."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.ir.extents import is_dynamic
from autotune.compiler.runtime.codecache import cached
from autotune.compiler.runtime.cpu.loader import compiling, load
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.runtime.strides import Variants
from autotune.compiler.schedule.plan import Plan, Strides
from autotune.compiler.schedule.variants import strided
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.workload import Workload


def build_kernel(workload: Workload, plan: Plan, target: Target, *, keep: bool = False) -> Kernel:
    """Compile and load a plan. With `keep`, the machine code goes through the disk cache."""

    def variant(steps: Sequence[Strides]) -> Kernel:
        return _kernel(workload, strided(plan, steps), target, keep)

    kernel = _kernel(workload, plan, target, keep)
    shapes = [
        tuple(-1 if is_dynamic(extent) else extent for extent in source.shape)
        for source in plan.definition.inputs
    ]
    if not any(-1 in shape[1:] for shape in shapes):  # or the strides would change with each size
        kernel.variants = Variants(shapes, variant)
    return kernel


def binary_of(plan: Plan, target: Target, keep: bool) -> Binary:
    def make() -> Binary:
        from autotune.compiler.codegen.pipeline import compile_plan

        return compile_plan(plan, target)

    # A thread count and a GPU's number are given when the code is loaded.
    kind = (
        replace(target, threads=1) if isinstance(target, CpuTarget) else replace(target, ordinal=0)
    )
    with compiling:
        return cached((plan, kind), make) if keep else make()


def _kernel(workload: Workload, plan: Plan, target: Target, keep: bool) -> Kernel:
    sizes = workload.sizes_of(plan.definition.symbols)
    if isinstance(target, CpuTarget):
        return Kernel(workload, load(binary_of(plan, target, keep), target.threads), sizes)
    from autotune.compiler.runtime.cuda.kernel import CudaKernel, simulated

    if target.simulated:
        return Kernel(workload, simulated(plan, target), sizes)
    return CudaKernel(workload, binary_of(plan, target, keep), target.ordinal, sizes)
