"""Exports for NEON, linked into C programs, run under qemu and judged by the tuner's checker."""

import shutil

import numpy as np
import pytest

import autotune
from autotune.applying.kernel_cache import KernelCache
from autotune.exporting import export
from autotune.exporting.header import Status
from autotune.measure.checker import Checker
from autotune.records import key_for, read_bests
from autotune.search_space.users import template_of
from tests.autotune.test_library import record
from tests.matrix.aarch64 import COMPILER, CPU, QEMU, emulator
from tests.support import NEON, run, with_features

pytestmark = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(QEMU)), reason=f"it needs {COMPILER} and {QEMU}"
)

WORKLOADS = [
    "sum(f32[200003])",
    "sum(bf16[67,301], axis=0)",
    "prod(i32[9,70], axis=1)",
    "var(f64[33,301], axis=1)",
    "max(i8[33,301], axis=1)",
    "any(bool[33,301], axis=1)",
    "argmax(f32[33,5001], axis=1)",
    "argmin(f16[301,33], axis=0)",
    "softmax(f32[33,301], axis=1)",
    "logsumexp(f16[33,301], axis=1)",
    "layer_norm(f32[33,301], f32[301], f32[301])",
    "rms_norm(bf16[33,301], bf16[301])",
    "topk(f32[3,5001], k=7)",
    "matmul(f32[67,130], f32[130,75])",
    "matmul(bf16[3,19,40], bf16[3,40,21])",
    "conv2d(f32[1,8,13,13], f32[12,8,3,3], padding=1)",
    "max_pool2d(f32[1,8,13,13], kernel_size=3, stride=2)",
]

# Each argument names a file, which is mapped as one of the arrays.
MAIN = """
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include "exported.h"
void *mapped(const char *name) {
    int file = open(name, O_RDWR);
    return mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}
int main(int count, char **names) { return exported(%s); }
"""


def emulated(workload, folder, cpu=CPU):
    """The export in that folder, as a function that is called as a kernel is."""
    places = range(1, 1 + len(workload.inputs) + len(workload.outputs))
    (folder / "main.c").write_text(MAIN % ", ".join(f"mapped(names[{n}])" for n in places))
    flags = ["-Wall", "-Werror", "-Wl,--fatal-warnings", "-lpthread", "-lm"]
    built = run([COMPILER, "main.c", "exported.o", *flags], cwd=folder)
    assert built.returncode == 0, built.stderr
    files = [folder / f"array{n}" for n in places]
    command = [*emulator(cpu), folder / "a.out", *files]

    def kernel(*inputs, out):
        arrays = [*inputs, *(out if isinstance(out, tuple) else [out])]
        for array, file in zip(arrays, files, strict=True):
            file.write_bytes(array.tobytes())
        done = run(command)
        assert done.returncode == 0, done.stderr
        for array, file in zip(arrays, files, strict=True):
            array[...] = np.frombuffer(file.read_bytes(), array.dtype).reshape(array.shape)

    return kernel


@pytest.mark.parametrize("text", WORKLOADS)
def test_the_default_and_other_configs_are_right(db, tmp_path, text):
    workload = autotune.workload(text)
    template, checker = template_of(workload, NEON), Checker(workload)
    for config in (template.space.default, *template.space.sample(2, seed=0)):
        record(db, key_for(workload, NEON, template, "warm"), config)
        export(KernelCache(read_bests(db), NEON, strict=True), workload, "exported", tmp_path)
        assert checker.fault(emulated(workload, tmp_path)) is None, config


@autotune.operator
def integer_matmul(a, b):
    return a.astype("i32") @ b.astype("i32")


@pytest.mark.parametrize(
    ("left", "right", "feature", "wanted"),
    [
        ("i8", "i8", "dotprod", "sdot"),
        ("u8", "i8", "dotprod", "udot"),
        ("i8", "u8", "i8mm", "usdot"),
    ],
)
def test_dot_products_are_exact_and_need_their_feature(tmp_path, left, right, feature, wanted):
    workload = integer_matmul.workload(f"{left}[19,130]", f"{right}[130,75]")
    target = with_features(NEON, "dotprod", feature)
    found, _ = export(KernelCache([], target), workload, "exported", tmp_path)
    assert set(found.parts[0].program.instructions) == {f"{wanted}.128"}
    assert Checker(workload).fault(emulated(workload, tmp_path, cpu="max")) is None
    refused = run([*emulator("cortex-a53"), tmp_path / "a.out", *sorted(tmp_path.glob("array*"))])
    assert refused.returncode == Status.UNSUPPORTED_CPU.value
