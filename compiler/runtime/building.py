"""From a plan to a callable kernel."""

from collections.abc import Sequence

from autotune.compiler.ir.extents import is_dynamic
from autotune.compiler.runtime.binaries import binary_of
from autotune.compiler.runtime.cpu.loader import load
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


def _kernel(workload: Workload, plan: Plan, target: Target, keep: bool) -> Kernel:
    sizes = workload.sizes_of(plan.definition.symbols)
    if isinstance(target, CpuTarget):
        return Kernel(workload, load(binary_of(plan, target, keep), target.threads), sizes)
    from autotune.compiler.runtime.cuda.kernel import CudaKernel, simulated

    if target.simulated:
        return Kernel(workload, simulated(plan, target), sizes)
    return CudaKernel(workload, binary_of(plan, target, keep), target.ordinal, sizes)
