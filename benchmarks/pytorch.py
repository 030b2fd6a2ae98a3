"""torch.compile's backend and kernels' gradients, beside eager mode and Inductor.

python -m benchmarks.pytorch [inference] [training] [gradients] [--time-limit 1m]
"""

import argparse
import copy
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import autotune
from autotune import te
from autotune.compiler.targets.cpu import cpu_target
from benchmarks.exports import resnet
from benchmarks.turns import take_turns

INFERENCE, INFERENCE_FLOOR, COMPILING = 1.2, 1.0, 2.0  # the faster peer's time over ours
TRAINING, GRADIENTS = 1.0, 1.5
STEPS = 20
FROZEN = {"freezing": True}


def pretrained(name: str) -> nn.Module:
    from transformers import AutoModel

    return AutoModel.from_pretrained(name)


MODELS: dict[str, Callable[[], tuple[nn.Module, torch.Tensor]]] = {
    "ResNet-18": lambda: (resnet([2, 2, 2, 2]), torch.randn(1, 3, 224, 224)),
    "MiniLM, 128 tokens": lambda: (
        pretrained("sentence-transformers/all-MiniLM-L6-v2"),
        torch.randint(1000, 20000, (1, 128)),
    ),
    "DINOv2-small": lambda: (pretrained("facebook/dinov2-small"), torch.randn(1, 3, 224, 224)),
}


def first_call(name: str, backend: str) -> None:
    """Prints its seconds. It runs in a new process, with empty caches."""
    module, x = MODELS[name]()
    module.eval()
    start = time.perf_counter()
    with torch.no_grad(), torch._inductor.config.patch(FROZEN if backend == "inductor" else {}):
        torch.compile(module, backend=backend)(x)
    print(time.perf_counter() - start)


def cold_seconds(name: str, backend: str) -> float:
    script = f"from benchmarks.pytorch import first_call; first_call({name!r}, {backend!r})"
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("AUTOTUNE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), folder)
        done = subprocess.run(
            [sys.executable, "-c", script], env=os.environ | caches, check=True, capture_output=True
        )
    return float(done.stdout.split()[-1])


def ours(module: nn.Module, db: Path | None) -> Any:
    return torch.compile(module, backend="autotune", options={"db": db}, dynamic=False)


def heading(unit: str, first: str, *more: str) -> None:
    titles = ["Eager", "Inductor", "default", "tuned", "Faster peer / tuned", *more]
    print(f"{unit} on `{cpu_target().key}`.\n\n| {first} | {' | '.join(titles)} |")
    print("|---|" + "--:|" * len(titles))


def timed(name: str, runs: dict[str, Callable[[], Any]], *more: str) -> float:
    seconds = take_turns(runs)
    ratio = min(seconds["eager"], seconds["inductor"]) / seconds["tuned"]
    cells = [*(f"{own * 1e3:,.2f}" for own in seconds.values()), f"{ratio:.2f}", *more]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return ratio


def verdict(ratios: list[float], is_met: bool) -> None:
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}.")
    print(f"The targets are {'met' if is_met else 'missed'}.")


def inference(db: Path, limit: str) -> None:
    heading("Milliseconds", "Model", "First call, Inductor, s", "First call, ours, s")
    ratios, starts = [], []
    for name, make in MODELS.items():
        module, x = make()
        autotune.tune(module.eval(), example_inputs=(x,), db=db, time_limit=limit)
        cold = [cold_seconds(name, backend) for backend in ("inductor", "autotune")]
        forms = {"eager": module, "inductor": torch.compile(copy.deepcopy(module))}
        forms |= {"default": ours(module, None), "tuned": ours(module, db)}
        with torch.no_grad():
            for key, form in forms.items():
                with torch._inductor.config.patch(FROZEN if key == "inductor" else {}):
                    torch.testing.assert_close(form(x)[0], module(x)[0], rtol=1e-3, atol=1e-3)
            runs = {key: partial(form, x) for key, form in forms.items()}
            ratios.append(timed(name, runs, *(f"{own:.0f}" for own in cold)))
        starts.append(cold[0] / cold[1])
    is_fast = geometric_mean(ratios) >= INFERENCE and min(ratios) >= INFERENCE_FLOOR
    verdict(ratios, is_fast and min(starts) >= COMPILING)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norms = heads, nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.qkv, self.mixed = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            self.qkv(self.norms[0](x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mixed(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


class Transformer(nn.Module):
    """A language model, which gives its loss."""

    def __init__(
        self, words: int = 1000, width: int = 256, layers: int = 4, length: int = 128
    ) -> None:
        super().__init__()
        self.words, self.places = (
            nn.Embedding(words, width),
            nn.Parameter(torch.zeros(length, width)),
        )
        blocks = (Block(width, width // 64) for _ in range(layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, words))

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = self.body(self.words(tokens) + self.places)
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def stepper(module: nn.Module, batch: tuple[torch.Tensor, ...]) -> Callable[[], float]:
    optimizer = torch.optim.AdamW(module.parameters(), 1e-4, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        (loss := module(*batch)).backward()
        optimizer.step()
        return loss.item()

    return step


def training(db: Path, limit: str) -> None:
    module, batch = Transformer(), tuple(torch.randint(1000, (2, 8, 128)))
    autotune.tune(module, example_inputs=batch, db=db, time_limit=limit)
    wrappers = {"eager": lambda own: own, "inductor": torch.compile}
    wrappers |= {"default": partial(ours, db=None), "tuned": partial(ours, db=db)}
    steps = {name: stepper(wrap(copy.deepcopy(module)), batch) for name, wrap in wrappers.items()}
    losses = {name: torch.tensor([step() for _ in range(STEPS)]) for name, step in steps.items()}
    gap = (losses["tuned"] / losses["eager"] - 1).abs().max().item()
    heading("Milliseconds", "A step of AdamW", f"Largest relative gap in {STEPS} losses")
    ratio = timed("4 layers of 256, 8 x 128 tokens", steps, f"{gap:.0e}")
    verdict([ratio], ratio >= TRAINING and gap < 1e-4)


@autotune.operator
def cross_entropy(logits, labels):
    top = logits.max(axis=1)
    totals = te.log(te.exp(logits - top[:, None]).sum(axis=1)) + top
    return totals - te.compute(labels.shape, lambda i: logits[i, labels[i]])


def gradients(db: Path, limit: str) -> None:
    def leaf(*shape: int) -> torch.Tensor:
        return torch.randn(shape, requires_grad=True)

    def both(function: Callable[..., Any], tensors: list[torch.Tensor], seed: torch.Tensor) -> Any:
        return torch.autograd.grad(
            function(*tensors), [x for x in tensors if x.requires_grad], seed
        )

    cases = {
        "layer_norm": (
            lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
            [leaf(4096, 768), leaf(768), leaf(768)],
        ),
        "rms_norm": (
            lambda x, weight: functional.rms_norm(x, weight.shape, weight),
            [leaf(1024, 4096), leaf(4096)],
        ),
        "cross_entropy": (
            partial(functional.cross_entropy, reduction="none"),
            [leaf(256, 32000), torch.randint(32000, (256,))],
        ),
    }
    heading("Milliseconds", "Forward and backward")
    ratios = []
    for name, (peer, tensors) in cases.items():
        seed = torch.randn_like(peer(*tensors))
        backward = autotune.grad(name).workload(*tensors, seed)
        forward = f"{name}({', '.join(map(str, backward.inputs[:-1]))})"
        for workload in (forward, backward):
            autotune.tune(workload, db=db, trials=64, time_limit=limit)
        forms = {"eager": peer, "inductor": torch.compile(peer)}
        forms |= {
            k: getattr(autotune.Library(own), name) for k, own in (("default", None), ("tuned", db))
        }
        runs = {key: partial(both, form, tensors, seed) for key, form in forms.items()}
        for run in runs.values():
            torch.testing.assert_close(run(), runs["eager"](), rtol=1e-3, atol=1e-3)
        ratios.append(timed(f"`{forward}`", runs))
    verdict(ratios, geometric_mean(ratios) >= GRADIENTS)


def main() -> None:
    parts = {own.__name__: own for own in (inference, training, gradients)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--time-limit", default="1m", help="for tuning each")
    given = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(cpu_target().threads)
    for name in given.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder, "tuned.db"), given.time_limit)


if __name__ == "__main__":
    main()
