"""A kernel for ranges of sizes beside one that is built for the very size. Both are defaults.

python -m benchmarks.ranges [NAME ...]
"""

import sys
from functools import partial
from statistics import geometric_mean, median

import numpy as np

import autotune
from autotune.compiler.runtime.arrays import aligned
from autotune.compiler.workloads.buckets import checked_at
from autotune.measure.timing.timer import Timer

TARGET = 1.1  # the ranged kernel's time over the other's
ROUNDS = 3
KEYS = "f32[1,8,n[1:4096],128], f32[1,8,n,128]"
HEADS = "f32[1,12,n[1:1024],64], f32[1,12,n,64], f32[1,12,n,64]"
CASES = {
    "weights": ("matmul(f32[1:512,384], const(f32[384,1536]))", (3, 7, 13, 23, 50, 77, 128, 300)),
    "deep": ("matmul(f32[1:512,1536], const(f32[1536,384]))", (4, 9, 16, 37, 64, 100, 255, 500)),
    "scores": (
        "matmul(f32[12,n[1:512],64], f32[12,n,64], transpose_b=True)",
        (11, 29, 64, 90, 200, 333),
    ),
    "mixing": ("matmul(f32[12,n[1:512],n], f32[12,n,64])", (11, 29, 64, 90, 200, 333)),
    "softmax": ("softmax(f32[256,n[1:4096]], axis=1)", (13, 50, 128, 333, 1000, 3001)),
    "norm": ("layer_norm(f32[1:1024,768], f32[768], f32[768])", (3, 13, 50, 128, 333, 1000)),
    "argmax": ("argmax(f32[8,n[1:200000]], axis=1)", (100, 1000, 5003, 50257, 128256)),
    "columns": ("sum(f32[n[1:4096],m[1:1024]], axis=0)", ((50, 100), (333, 77), (3001, 1000))),
    "convolution": (
        "conv2d(f32[1,32,h[17:256],w[17:256]], const(f32[64,32,3,3]), padding=1)",
        ((28, 28), (56, 41), (112, 150)),
    ),
    "pooling": (
        "max_pool2d(f32[1,64,h[17:256],w[17:256]], 3, stride=2, padding=1)",
        ((56, 41), (112, 112), (200, 150)),
    ),
    "decoding": (f"attention(f32[1,32,1,128], {KEYS})", (40, 100, 333, 1000, 3001, 4096)),
    "prefill": (f"attention({HEADS}, causal=True)", (29, 90, 200, 333, 1000)),
}


def ratios(text: str, sizes: tuple[int | tuple[int, ...], ...]) -> list[float]:
    workload, rng, found = autotune.workload(text), np.random.default_rng(0), []
    ranged = autotune.Library(None).kernel(workload)
    for size in sizes:
        sized = checked_at(workload, *(size if isinstance(size, tuple) else (size,)))
        arrays = [aligned(own.shape, own.dtype.numpy) for own in (*sized.inputs, sized.output)]
        *inputs, out = arrays
        for array in inputs:
            array[...] = rng.standard_normal(array.shape)
        constants = [inputs.pop(place) for place in workload.constants]
        kernels = [ranged, autotune.build(sized, autotune.space(sized).default)]
        runs = [partial(kernel.bind(*constants), *inputs, out=out) for kernel in kernels]
        np.testing.assert_allclose(runs[0]().copy(), runs[1](), rtol=1e-4, atol=1e-3)
        turns = (Timer().contest(runs) for _ in range(ROUNDS))
        found.append(median(ours.seconds / fixed.seconds for ours, fixed in turns))
    return found


def main() -> None:
    print("| Workload | Sizes | Ranged time over fixed | Mean |\n|---|---|---|--:|")
    every = []
    for name in sys.argv[1:] or CASES:
        text, sizes = CASES[name]
        every += (own := ratios(text, sizes))
        cells = (
            " ".join(str(size).replace(" ", "") for size in sizes),
            " ".join(f"{x:.2f}" for x in own),
        )
        print(f"| `{text}` | {' | '.join(cells)} | {geometric_mean(own):.2f} |", flush=True)
    mean, within = geometric_mean(every), sum(ratio <= TARGET for ratio in every)
    print(
        f"\nThe geometric mean is {mean:.2f}. {within} of {len(every)} are within {TARGET}, and "
        f"the worst is {max(every):.2f}. Target of a mean of {TARGET}: "
        f"{'missed' if mean > TARGET else 'met'}"
    )
    sys.exit(mean > TARGET)


if __name__ == "__main__":
    main()
