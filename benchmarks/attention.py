"""Times `attention` beside PyTorch's scaled_dot_product_attention, in turns.

    python -m benchmarks.attention [--trials N]

With no trials it times the defaults. The results are compared with PyTorch's first.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch

import autotune
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule.footprint import footprint
from autotune.search_space.users import template_of
from benchmarks.turns import take_turns

TARGET, FLOOR, MAX_WORKSPACE = 2.0, 1.2, 64e6
# Heads, groups of keys, queries, keys, width, and whether it is causal.
CASES = {
    "Prefill, 1,024 tokens": (8, 2, 1024, 1024, 64, True),
    "Prefill, 8,192 tokens": (8, 2, 8192, 8192, 64, True),
    "An encoder, 512 tokens": (12, 12, 512, 512, 64, False),
    "Decoding against 4,096 keys": (32, 8, 1, 4096, 128, False),
}
LONGEST = (32, 8, 32768, 32768, 128, True)


def text_of(heads: int, groups: int, queries: int, keys: int, width: int, causal: bool) -> str:
    own = f"f32[1,{groups},{keys},{width}]"
    return f"attention(f32[1,{heads},{queries},{width}], {own}, {own}, causal={causal})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=0)
    trials, ratios = parser.parse_args().trials, []
    print("| Case | Workload | PyTorch, ms | Ours, ms | Ratio |\n|---|---|--:|--:|--:|")
    for name, case in CASES.items():
        workload, rng = autotune.workload(text_of(*case)), np.random.default_rng(0)
        with tempfile.TemporaryDirectory() as folder:
            if db := Path(folder, "tuned.db") if trials else None:
                autotune.tune(workload, trials=trials, db=db)
            kernel = autotune.Library(db).kernel(workload)
        q, k, v = (torch.from_numpy(rng.standard_normal(a.shape, "f4")) for a in workload.inputs)
        attend = torch.nn.functional.scaled_dot_product_attention
        theirs = partial(attend, q, k, v, is_causal=case[-1], enable_gqa=case[0] != case[1])
        ours = partial(kernel, q, k, v)
        torch.testing.assert_close(ours(), theirs(), atol=1e-5, rtol=1e-4)
        slow, fast = take_turns({"theirs": theirs, "ours": ours}).values()
        ratios.append(slow / fast)
        print(
            f"| {name} | `{workload}` | {slow * 1e3:.2f} | {fast * 1e3:.2f} | {slow / fast:.2f} |"
        )
    template = template_of(autotune.workload(text_of(*LONGEST)), find_target())
    workspace = footprint(template.plan(template.space.default)).workspace_bytes
    mean, worst = geometric_mean(ratios), min(ratios)
    met = mean >= TARGET and worst >= FLOOR and workspace < MAX_WORKSPACE
    print(f"\nAt 32,768 tokens the default's workspace is {workspace / 1e6:.0f} MB.")
    print(
        f"The geometric mean is {mean:.2f}, and the worst {worst:.2f}. Targets of {TARGET}, "
        f"{FLOOR} and {MAX_WORKSPACE / 1e6:.0f} MB: {'met' if met else 'missed'}"
    )
    sys.exit(not met)


if __name__ == "__main__":
    main()
