"""Run the kernel that `autotune tune` stored.

autotune tune "argmax(f32[64,128256], axis=1)" --trials 64 --db tuned.db
python examples/apply_tuned.py
"""

import numpy as np

import autotune

library = autotune.Library("tuned.db")
logits = np.random.default_rng(0).standard_normal((64, 128256), np.float32)

tokens = library.argmax(logits, axis=1)

np.testing.assert_array_equal(tokens, logits.argmax(axis=1))
kernel = library.kernel("argmax(f32[64,128256], axis=1)")
print(f"Library ran the {kernel.origin} kernel ({kernel.reason}), and it matches NumPy.")
