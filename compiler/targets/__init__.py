"""The machines that code is made for, and the text that names one."""

import re

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.targets.cpu import CpuTarget, cpu_target
from autotune.compiler.targets.cuda import CudaTarget, gpu_target, simulated_target

Target = CpuTarget | CudaTarget

_FORMS = re.compile(
    r"cpu(?::threads=(?P<threads>.+))?|(?P<gpu>cuda(?:-sim)?)(?::sm_(?P<sm>[1-9]\d{1,2}))?"
)


def resolve_target(
    target: str = "cpu",
    threads: int | None = None,
    device: int | None = None,
    *,
    runs: bool = False,
) -> Target:
    """The target that a text names, narrowed by `threads` or `device`.

    A GPU need not be present, unless the caller `runs` kernels on it.
    """
    match = _FORMS.fullmatch("".join(str(target).lower().split()))
    if not match:
        raise InvalidValueError(
            f"unknown target {target!r}. Write cpu, cpu:threads=4, cuda, cuda:sm_80, cuda-sim"
        )
    if device is not None and (match["gpu"] != "cuda" or type(device) is not int):
        raise InvalidValueError(
            f"device is the number of a GPU, for 'cuda': not {device!r} for {target!r}."
        )
    if not match["gpu"]:
        return cpu_target(match["threads"], threads)
    if threads is not None:
        raise InvalidValueError(f"threads={threads} is for a CPU, and the target is {target!r}.")
    architecture = int(match["sm"]) if match["sm"] else None
    if match["gpu"] == "cuda-sim":
        return simulated_target(architecture)
    return gpu_target(architecture, device, needed=runs or device is not None)
