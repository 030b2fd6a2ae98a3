"""Damaged workloads, logs, job files and models. Each must work, or give one of our errors.

    python -m tests.soak.fuzz 20000

A case has 20 s and 4 GiB of address space. Each fault is printed with its seed.
"""

import argparse
import random
import re
import resource
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import autotune
from autotune.compiler.graph.importers import open_model
from autotune.db import merging
from autotune.models.network import Network
from autotune.models.profile import sample_input
from autotune.nightly.job import read_job
from autotune.nightly.task_list import read_task_list
from autotune.records import open_store, read_ledgers
from tests.models.freeze_tflite import FOLDER
from tests.soak.seeds import run_seeds
from tests.support import ROOT

SECONDS, ADDRESS_SPACE, RUN_BYTES = 20, 4 << 30, 1 << 20
RELEASED = ROOT / "tests" / "released"
NUMBERS = [0, 0, 1, 2, 3, 7, 64, 65, 2**15, 2**31 - 1, 2**31, 2**40, 2**63, 10**30, -1, -(2**31)]
WORDS = [
    *"[](){},:=-.'\"#\\\0\n",
    "nan",
    "1e999",
    "None",
    "true",
    "null",
    "1:9",
    "é",
    "\\ud800",
    "0.5",
    "~nobody9/",
    "\\u0000",
]
WORDS += [
    "[" * 500,
    "-" * 900,
    "9" * 1500,
    ",1" * 70,
    "bool",
    "u8",
    "f64",
    "[]",
    "()",
    "const(f32[2])",
]


def mangled(rng, text):
    tokens = re.findall(r"\d+|\w+|.", text, re.DOTALL)
    for _ in range(rng.choice([1, 1, 2, 4])):
        numbers = [place for place, token in enumerate(tokens) if token.isdigit()]
        if numbers and rng.random() < 0.5:
            tokens[rng.choice(numbers)] = str(rng.choice(NUMBERS))
        else:
            place = rng.randrange(len(tokens) + 1)
            new = rng.choice([[], [rng.choice(WORDS)], [rng.choice(tokens or WORDS)]])
            tokens[place : place + rng.choice([0, 1, 1, 3])] = new
    return "".join(tokens)


def damaged(rng, data):
    data = bytearray(data[: rng.randrange(1, len(data))] if rng.random() < 0.05 else data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        place = rng.randrange(len(data))
        if rng.random() < 0.4 and (place := place // 4 * 4) + 4 <= len(data):
            data[place : place + 4] = (rng.choice(NUMBERS) % 2**32).to_bytes(4, "little")
        else:
            data[place] = rng.choice([0, 1, 2, 3, 127, 255, rng.randrange(256)])
    return bytes(data)


@cache
def texts():
    lines = (
        line
        for path in sorted((ROOT / "benchmarks").glob("*.txt"))
        for line in path.read_text().splitlines()
    )
    more = [
        "max_pool2d(f32[1,3,9,9], 3, stride=2, padding=1, ceil_mode=True)",
        "rms_norm(bf16[1:256,64], bf16[64])",
    ]
    return [line for line in lines if not line.startswith("#")] + more


@cache
def onnx_models():
    from tests.models.test_onnx_nodes import bound, cases

    with tempfile.TemporaryDirectory() as folder:
        path, found = Path(folder, "case.onnx"), []
        for case in cases():
            bound(case, path)
            found.append(path.read_bytes())
    return found


def workload(rng, _):
    parsed = autotune.workload(mangled(rng, rng.choice(texts())))
    target = rng.choice(["cpu", "cuda"])
    autotune.build(parsed, autotune.space(parsed, target).default, target)


def log(rng, folder):
    lines = rng.sample((RELEASED / "tuned.jsonl").read_text().splitlines(), 6)
    lines[0] = mangled(rng, lines[0])
    (path := folder / "log.jsonl").write_bytes(
        rng.choice([bytes, bytes, lambda own: damaged(rng, own)])("\n".join(lines).encode())
    )
    library, tasks = autotune.Library(path), read_ledgers(path, with_trials=True)
    for task in tasks:
        with suppress(autotune.Error):
            library.explain(task.key.workload)
    with open_store(None, write=True) as store:
        merging.merge(store.database, tasks)


def job(rng, folder):
    (folder / "net.tflite").write_bytes((RELEASED / "net.tflite").read_bytes())
    (folder / "misses.jsonl").write_text(
        rng.choice([str, lambda own: mangled(rng, own)])((RELEASED / "misses.jsonl").read_text())
    )
    (path := folder / "job.toml").write_text(mangled(rng, (RELEASED / "job.toml").read_text()))
    read_task_list(read_job(path), path)


def model(rng, folder):
    kind = rng.choice(["tflite", "onnx"])
    whole = (
        rng.choice(onnx_models())
        if kind == "onnx"
        else rng.choice(sorted(FOLDER.glob("*.tflite"))).read_bytes()
    )
    (path := folder / f"net.{kind}").write_bytes(damaged(rng, whole))
    loaded = autotune.load_model(path, None)
    built = [own.executor for own in loaded._builds._builds]
    if built and built[0]._only_segment:  # a damaged loop may rightly never end
        types = built[0].plan.signature
        layers = Network(open_model(path), types).calls
        arrays = [array for layer in layers for array in (*layer.inputs, *layer.outputs)]
        points = [stage.points for layer in layers for stage in layer.definition.stages]
        if max([*(array.nbytes for array in (*arrays, *types)), *points], default=0) < RUN_BYTES:
            loaded.run(*map(sample_input, types))


def check(seed):
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder, suppress(autotune.Error):
        [workload, workload, log, job, model, model, model][seed % 7](rng, Path(folder))
    yield None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=int)
    parser.add_argument("--first", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    onnx_models()
    sys.exit(run_seeds(check, given.cases, given.first, SECONDS))


if __name__ == "__main__":
    main()
