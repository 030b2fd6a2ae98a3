"""Runs a plan for any processor on this one, with plain code for the instructions that it lacks."""

from contextlib import contextmanager
from unittest.mock import patch

from llvmlite import ir

from autotune.compiler.codegen import dot_products, pipeline
from autotune.compiler.codegen.operations import apply, llvm_type
from autotune.compiler.runtime.building import build_kernel
from autotune.compiler.runtime.devices import find_target
from tests.support import AVX2, AVX512, NEON, with_features

CPUS = {
    "avx2": AVX2,
    "avx-vnni": with_features(AVX2, "avxvnni"),
    "avx512": AVX512,
    "avx512-vnni": with_features(AVX512, "avx512vnni", "avx512bf16"),
    "dotprod": with_features(NEON, "dotprod"),
    "i8mm": with_features(NEON, "dotprod", "i8mm"),
}


def by_the_table(builder, row, left, right, sums):
    """A row's meaning, in place of its intrinsic."""
    lanes, wide = row.lanes * row.depth, llvm_type(row.sums, row.lanes * row.depth)
    one, other = (
        apply(builder, "cast", [builder.bitcast(words, llvm_type(own, lanes))], own, row.sums)
        for words, own in ((left, row.left), (right, row.right))
    )
    products = apply(builder, "mul", [one, other], row.sums, row.sums)
    for first in range(row.depth):
        picks = ir.VectorType(ir.IntType(32), row.lanes)([*range(first, lanes, row.depth)])
        part = builder.shuffle_vector(products, wide(None), picks)
        sums = apply(builder, "add", [sums, part], row.sums, row.sums)
    return sums


@contextmanager
def emulating():
    """Meanwhile, kernels for this processor can be built from any other's plans."""
    real, features = dot_products._call, find_target().features

    def call(builder, row, *given):
        return (real if row.feature in features else by_the_table)(builder, row, *given)

    with patch.object(pipeline, "check_fits"), patch.object(dot_products, "_call", call):
        yield


def emulated(workload, plan, host=None):
    with emulating():
        return build_kernel(workload, plan, host or find_target())
