"""Random small ONNX graphs against ONNX Runtime.

    python -m tests.soak.graphs 5000 [--exports]

Each fault is printed with its seed, and `--first SEED` starts there. With `--exports`, each graph
also runs from the disk cache and as exported C.
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.models.random_exports import fault_in_reuse
from tests.models.random_graphs import compared
from tests.soak.seeds import run_seeds


def check(exports, seed):
    with tempfile.TemporaryDirectory() as name:
        os.environ["AUTOTUNE_CACHE_DIR"], folder = name, Path(name)
        yield fault_in_reuse(seed, folder) if exports else compared(seed, folder / "random.onnx")[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--exports", action="store_true")
    given = parser.parse_args()
    sys.exit(run_seeds(partial(check, given.exports), given.count, given.first, 120))
