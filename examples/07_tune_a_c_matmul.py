"""Tune a kernel that is already written: the tiled matrix product in matmul.c."""

import numpy as np

import autotune


def whole_tiles(workload):
    """matmul.c has no code for a partial tile, so each tile must divide its axis."""
    (m, k), (_, n) = (array.shape for array in workload.inputs)
    return {
        "MC divides M": lambda config: m % config["MC"] == 0,
        "KC divides K": lambda config: k % config["KC"] == 0,
        "NR divides N": lambda config: n % config["NR"] == 0,
    }


matmul = autotune.tunable_c(
    "matmul.c",
    "matmul",
    knobs={  # the first values are the default
        "MR": (1, 2, 4, 8),
        "NR": (8, 16, 32, 64),
        "KC": (32, 64, 128, 256, 512),
        "MC": (32, 64, 128, 256),
        "PACK": (False, True),
    },
    constraints=whole_tiles,
    defines=lambda a, b: {"M": a.shape[0], "K": a.shape[1], "N": b.shape[1]},
    reference=lambda a, b: a @ b,
)

result = autotune.tune(matmul.workload("f32[256,256]", "f32[256,256]"), trials=16, db="tuned.db")
print(
    f"best: {result.best.config}, {result.default.seconds / result.best.seconds:.1f}x the default"
)

library, rng = autotune.Library("tuned.db"), np.random.default_rng(0)
for size in (256, 96):  # the second borrows the first one's config, as far as its tiles allow
    a, b = rng.standard_normal((2, size, size), np.float32)
    np.testing.assert_allclose(library.matmul(a, b), a @ b, atol=1e-3)
    print(f"{size}: {library.kernel(matmul.workload(a, b)).origin}")
print("Both match NumPy.")
