"""Times quantised products with constant weights beside PyTorch and ONNX Runtime, in turns.

    python -m benchmarks.quantized [--trials N]

Each result is compared with NumPy's first. A peer whose integer sums are not exact is marked.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

import autotune
from autotune import te
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.targets.cpu import cpu_target
from benchmarks.model_peers import onnx_runtime
from benchmarks.turns import take_turns

INT8_TARGET, INT4_TARGET = 1.1, 1.2
ROWS, SIDE, LONG_SIDE, BLOCK = (1, 32, 256), 1024, 4096, 32
Runs = dict[str, Callable[[], Any]]


@autotune.operator
def int8_matmul(a, b):
    return a.astype("i32") @ b.astype("i32")


@autotune.operator
def by_halves(x, packed, scales):
    k = te.reduce_axis(x.shape[0])

    def element(n):
        weight = (packed[n, k // 2] >> (k % 2 * 4)) & 15
        return te.sum((weight.astype("f32") - 8) * scales[n, k // BLOCK] * x[k], axis=k)

    return te.compute(packed.shape[0], element)


@autotune.operator
def by_blocks(x, packed, scales):
    block, j = te.reduce_axis(scales.shape[1]), te.reduce_axis(BLOCK // 2)

    def element(n):
        byte, first = packed[n, block * (BLOCK // 2) + j], block * BLOCK + 2 * j
        low, high = ((half.astype("f32") - 8) for half in (byte & 15, byte >> 4))
        terms = (low * x[first] + high * x[first + 1]) * scales[n, block]
        return te.sum(terms, axis=(block, j))

    return te.compute(packed.shape[0], element)


def one_node(path: Path, kind: str, x: Array, weights: list[Array], **attributes: Any) -> Path:
    """Write an ONNX model of one operator, whose other operands are constants."""
    names = [f"w{place}" for place in range(len(weights))]
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    node = helper.make_node(kind, ["x", *names], ["y"], **attributes)
    constants = [*map(numpy_helper.from_array, weights, names)]
    graph = helper.make_graph([node], kind, [given], [onnx.ValueInfoProto(name="y")], constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def tuned(workload: Any, trials: int, db: Path) -> Any:
    if trials:
        autotune.tune(workload, trials=trials, db=db)
    return autotune.Library(db if trials else None).kernel(workload)


def int8_row(rows: int, trials: int, folder: Path) -> float:
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(-128, 128, (n, SIDE), dtype="i1") for n in (rows, SIDE))
    unsigned = x.view("u1")
    workload = int8_matmul.workload(f"u8[{rows},{SIDE}]", f"const(i8[{SIDE},{SIDE}])")
    shifted = [weight.view("u1") ^ 128, np.uint8(0), np.uint8(128)]  # the same weights, as u8
    paths = [
        one_node(folder / f"int8_{n}.onnx", "MatMulInteger", unsigned, own)
        for n, own in enumerate(([weight], shifted))
    ]
    runs: Runs = {
        "PyTorch": partial(torch._int_mm, torch.from_numpy(x), torch.from_numpy(weight)),
        **{path.stem: onnx_runtime(path, [unsigned], cpu_target().threads) for path in paths},
        "ours": partial(tuned(workload, trials, folder / "tuned.db").bind(weight), unsigned),
    }
    exact = [own.astype("f8") @ weight.astype("f8") for own in (x, *[unsigned] * 3)]
    right = [
        (np.asarray(run()) == own).all() for run, own in zip(runs.values(), exact, strict=True)
    ]
    assert right[-1]
    *peers, ours = times = [*take_turns(runs).values()]
    cells = (
        f"{t * 1e6:,.0f}{'' if ok else ' (inexact)'}" for t, ok in zip(times, right, strict=True)
    )
    fair = min(seconds for seconds, is_right in zip(peers, right, strict=False) if is_right)
    ratios = f"{min(peers) / ours:.2f} | {fair / ours:.2f}"
    print(f"| {rows} | {' | '.join(cells)} | {ratios} |", flush=True)
    return min(peers) / ours


def int4_table(trials: int, folder: Path) -> None:
    rng, side, threads = np.random.default_rng(0), LONG_SIDE, cpu_target().threads
    whole = rng.integers(0, 16, (side, side), dtype="u1")
    packed = whole[:, ::2] | whole[:, 1::2] << 4
    x, scales = rng.standard_normal(side, "f4"), rng.random((side, side // BLOCK), "f4") / 64
    exact = ((whole - 8.0) * scales.repeat(BLOCK, axis=1)) @ x
    layout = torch._convert_weight_to_int4pack_for_cpu(torch.from_numpy(whole.astype("i4")), 1)
    pairs = torch.from_numpy(np.stack([scales.T, 0 * scales.T], axis=-1).copy())
    runs: Runs = {}
    for dtype in (torch.float32, torch.bfloat16):
        given = (torch.from_numpy(x[None]).to(dtype), layout, BLOCK, pairs.to(dtype))
        runs[f"PyTorch, {dtype}"] = partial(torch._weight_int4pack_mm_for_cpu, *given)
    options = {"domain": "com.microsoft", "K": side, "N": side, "bits": 4, "block_size": BLOCK}
    weights = [packed.reshape(side, -1, BLOCK // 2), scales]
    for level, name in ((0, "MatMulNBits"), (4, "MatMulNBits with int8 activations")):
        path = folder / f"int4_{level}.onnx"
        one_node(path, "MatMulNBits", x[None], weights, accuracy_level=level, **options)
        runs[f"ONNX Runtime, {name}"] = onnx_runtime(path, [x[None]], threads)
        if trials:
            autotune.tune(path, trials=trials, db=folder / "tuned.db")
        model = autotune.load_model(path, folder / "tuned.db" if trials else None)
        runs[f"Ours, {name}"] = partial(model.run, x[None])
    types = (
        f"f32[{side}]",
        f"const(u8[{side},{side // 2}])",
        f"const(f32[{side},{side // BLOCK}])",
    )
    for name, operator in (("by `k // 2`", by_halves), ("by blocks", by_blocks)):
        kernel = tuned(operator.workload(*types), trials, folder / "tuned.db")
        runs[f"Ours, {name}"] = partial(kernel.bind(packed, scales), x)
    times = take_turns(runs)
    print("| Kernel | Time | Largest error, of the largest result | Fastest peer / ours |")
    print("|---|--:|--:|--:|")
    for name, seconds in times.items():
        found = runs[name]()
        found = np.asarray(found.float() if isinstance(found, torch.Tensor) else found)
        error, is_ours = abs(found - exact).max() / abs(exact).max(), name.startswith("Ours")
        assert error < 0.02
        alike = (own for own in times if ("int8" in own) == ("int8" in name))
        peer = min(times[own] for own in alike if not own.startswith("Ours"))
        ratio = f"{peer / seconds:.2f}" if is_ours else ""
        print(f"| {name} | {seconds * 1e6:,.0f} | {error:.0e} | {ratio} |")
    print(f"\nThe target is {INT4_TARGET}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=0)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as folder:
        peers = "PyTorch | ONNX Runtime, i8 weights | ONNX Runtime, u8 weights"
        print(f"| Rows | {peers} | Ours | Fastest peer / ours | Fastest exact peer / ours |")
        print("|--:" * 7 + "|")
        ratios = [int8_row(rows, trials, Path(folder)) for rows in ROWS]
        print(f"\nGeometric mean {geometric_mean(ratios):.2f}, target {INT8_TARGET}.\n")
        int4_table(trials, Path(folder))


if __name__ == "__main__":
    main()
