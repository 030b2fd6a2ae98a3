"""The verb that says which targets work on this machine, and how fast they can be."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from autotune.cli import options
from autotune.cli.comparing import BUSY, compare, was_busy
from autotune.cli.output import print_json, print_table, print_text
from autotune.compiler.errors import Error
from autotune.compiler.runtime.cuda.driver import (
    LEAST_DRIVER,
    NoGpuError,
    device_count,
    driver_version,
)
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.workloads.workload import parse_workload
from autotune.formats import format_seconds
from autotune.kernels import make_kernel
from autotune.measure.checker import Checker
from autotune.measure.local import LocalMeasurer
from autotune.measure.workers.jobs import Task
from autotune.search_space.users import template_of
from autotune.tuner.run import make_task

TEST_WORKLOAD = "sum(f32[8192,4096], axis=1)"  # 128 MiB: more than the caches of most devices
INTEGER_WORKLOAD = "matmul(i8[8,64], i8[64,32])"
SMALL_TEST_WORKLOAD = "sum(f32[8,4096], axis=1)"


def doctor(as_json: options.Json = False) -> None:
    """List the targets that work, with their ceilings, and say what the others lack."""
    found = list(_examine_all())
    if as_json:
        print_json(found)
        return
    print_table([row for entry in found for row in _rows(entry)])
    if any(entry["works"] and was_busy(entry) for entry in found):
        print_text(BUSY)


def _rows(entry: dict[str, Any]) -> Iterator[tuple[str, str]]:
    name = entry["target"] + ("" if entry["device"] is None else f" --device {entry['device']}")
    if entry["works"]:
        yield name, entry["key"]
        yield "", _ceilings(entry["ceilings"])
    elif entry.get("applies"):
        yield name, f"runs tuned kernels, and cannot tune: {entry['problem']}"
    else:
        yield name, f"does not work: {entry['problem']}"
    if "least_driver" in entry:
        present = (
            f"this one is for CUDA {entry['driver']}" if entry["driver"] else "none works here"
        )
        yield "", f"needs NVIDIA {entry['least_driver']} or later; {present}"


def _ceilings(limits: dict[str, float]) -> str:
    integers = f"int8 {limits['integer_ops'] / 1e9:,.0f} GOP/s, " if "integer_ops" in limits else ""
    return (
        f"read {limits['read_bytes_per_second'] / 1e9:,.1f} GB/s, "
        f"copy {limits['copy_bytes_per_second'] / 1e9:,.1f} GB/s, "
        f"FMA {limits['fma_flops'] / 1e9:,.0f} GFLOP/s, "
        f"{integers}launch {format_seconds(limits['launch_seconds'])}"
    )


def _examine_all() -> Iterator[dict[str, Any]]:
    yield _examine("cpu", None)
    try:
        devices: list[int | None] = [*range(device_count())]
        version = driver_version()
    except NoGpuError:
        devices, version = [], None
    for device in devices or [None]:
        entry = _examine("cuda", device)
        applies = entry["works"] or (device is not None and _applies(device))
        yield entry | {"applies": applies, "driver": version, "least_driver": LEAST_DRIVER}


def _applies(device: int) -> bool:
    """Whether a kernel runs and is right, which needs no PyCUDA."""
    workload = parse_workload(SMALL_TEST_WORKLOAD)
    try:
        target = find_target("cuda", device=device, runs=True)
        template = template_of(workload, target)
        kernel = make_kernel(workload, template.plan(template.space.default), target)
        return Checker(workload).fault(kernel) is None
    except Error:
        return False


def _compared(task: Task) -> dict[str, Any]:
    default = template_of(task.workload, task.target).space.default
    with closing(LocalMeasurer(task)) as measurer:
        return compare(measurer, default, default)


def _examine(target: str, device: int | None) -> dict[str, Any]:
    """Build, check and time a real kernel."""
    entry = {"target": target, "device": device}
    try:
        task = make_task(TEST_WORKLOAD, target, device=device)
        comparison = _compared(task)
        if target == "cpu":
            of_integers = _compared(make_task(INTEGER_WORKLOAD, target))["ceilings"]
            comparison["ceilings"] = of_integers | comparison["ceilings"]
    except Error as error:
        return entry | {"works": False, "problem": str(error)}
    measured = {name: comparison[name] for name in ("ceilings", "slowdown")}
    return entry | {"works": True, "key": task.target.key} | measured
