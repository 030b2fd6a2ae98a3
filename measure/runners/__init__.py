"""Where a worker runs kernels: its own processor (`cpu`), or a GPU (`gpu`)."""

from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import COLD_WEIGHTS, CpuTarget
from autotune.measure.runners.cpu import CpuRunner
from autotune.measure.runners.gpu.runner import GpuRunner
from autotune.measure.timing.runner import DeviceRunner


def runner_for(target: Target, cache: str = "warm") -> DeviceRunner:
    if isinstance(target, CpuTarget):
        return CpuRunner(target, cold_weights=cache == COLD_WEIGHTS)
    return GpuRunner(target)
