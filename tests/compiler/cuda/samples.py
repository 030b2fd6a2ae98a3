"""Fixed kernels that cover every GPU mechanism, for the tests and for compute-sanitizer."""

import sys

import autotune
from autotune.measure.checker import Checker
from autotune.search_space.rules.gpu.products import MAX_SLOTS
from tests.support import of_stage

REDUCTIONS = [
    "argmax(f32[3,70000], axis=1)",
    "argmax(f16[5001,21], axis=1)",
    "var(f32[1001,36], axis=0)",
    "mean(bf16[9,11,100], axis=(0,2))",
    "layer_norm(f16[37,1000], f16[1000], f16[1000])",
    "softmax(f32[2,70000])",
    "topk(f32[3,5001], k=50)",
    "conv2d(f32[1,5,14,14], f32[5,1,3,3], padding=1, groups=5)",
    "attention(bf16[1,4,70,24], bf16[1,2,300,24], bf16[1,2,300,24], causal=True)",
    "attention(f32[1,4,1,24], f32[1,2,300,24], f32[1,2,300,24])",
]

_TILE = {"block_rows": 32, "block_columns": 32, "row_threads": 16, "column_threads": 8}
# Each has a tail along every axis, and more steps than the deepest pipeline.
_PIPELINED = {
    "f16": ("matmul(f16[40,120], f16[120,24])", 16),
    "bf16": ("matmul(bf16[40,120], bf16[24,120], transpose_b=True)", 16),
    "tf32": ("matmul(f32[40,60], f32[60,24], tf32=True)", 8),
    "conv": ("conv2d(f16[1,6,7,16], f16[24,3,3,16], padding=1, layout='nhwc')", 16),
}
_LARGE = {"block_rows": 128, "block_columns": 128, "row_threads": 16, "column_threads": 16}

# By name: a workload and the decisions about its sum that matter.
CONTRACTIONS = {
    f"{name}-{slots}": (text, _TILE | {"tensor_cores": True, "depth": depth, "slots": slots})
    for name, (text, depth) in _PIPELINED.items()
    for slots in range(1, MAX_SLOTS + 1)
} | {
    "fma": ("matmul(f32[40,60], f32[60,24])", _TILE | {"depth": 8, "slots": 2}),
    "split-k": (
        "matmul(f16[40,520], f16[520,24])",
        _TILE | {"tensor_cores": True, "depth": 64, "slots": 2, "parts": 2},
    ),
    "dynamic-shared": (
        "matmul(f16[100,136], f16[136,72])",
        _LARGE | {"tensor_cores": True, "depth": 32, "slots": 4},
    ),
}


def contraction(name):
    """Its kernel, or None if this GPU lacks the tensor cores or the shared memory for it."""
    text, decisions = CONTRACTIONS[name]
    space, config = autotune.space(text, "cuda"), of_stage("sum", decisions)
    return autotune.build(text, config, "cuda") if space.contains(config) else None


def reductions():
    for text in REDUCTIONS:
        space = autotune.space(text, "cuda")
        for config in (space.default, *space.sample(2)):
            yield autotune.build(text, config, "cuda")


def contractions():
    return filter(None, map(contraction, CONTRACTIONS))


if __name__ == "__main__":
    for kernel in {"reductions": reductions, "contractions": contractions}[sys.argv[1]]():
        if fault := Checker(kernel.workload).fault(kernel):
            sys.exit(f"{kernel.workload}: {fault}")
