"""Runs the benchmarks, and puts what each prints between its markers in docs/performance.md.

    python -m benchmarks.page [--models FOLDER] [--spaces FOLDER] [--only NAME ...]

`--models` holds the float MLPerf Tiny files, with the int8 ones in its folder `quantised`.
`--spaces` holds the recordings of benchmarks.replay.
Results are kept in build/figures, by commit and machine, so a run that was stopped resumes, and the
page never mixes two commits or two machines. A benchmark that has no result there says so.
"""

import argparse
import hashlib
import json
import platform
import re
import subprocess
import sys
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

from autotune.compiler.targets.cpu import cpu_target
from benchmarks.lists import WorkloadList
from benchmarks.table import Row, meets

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "performance.md"
PACKAGES = ("llvmlite", "numpy", "torch", "onnxruntime", "ai-edge-litert", "halide")
LISTS = {
    "reduce": "Reductions",
    "fused": "Softmax and the norms",
    "topk": "Top 50",
    "users": "Users' operators",
    "contract": "Matmul and convolution",
    "epilogue": "Matmul with bias and GELU",
    "assorted": "Assorted operators and layouts",
    "odd": "Reductions of odd shapes",
    "pipelines": "Image and stencil pipelines",
    "blocks": "Building blocks of models",
    "scans": "Scans and scatters",
}
TINY = " ".join(f"MODELS/{n}.tflite" for n in ("pretrainedResnet", "vww_96_float", "ad01_fp32"))
IMAGES = " ".join(f"RESULTS/{n}.onnx" for n in ("resnet-18", "resnet-50", "mobilenet-v3"))
_INT8 = ("pretrainedResnet_quant", "vww_96_int8", "kws_ref_model", "ad01_int8")
TINY_INT8 = " ".join(f"MODELS/quantised/{name}.tflite" for name in _INT8)
# What follows `python -m benchmarks.`; MODELS, SPACES and RESULTS stand for folders.
COMMANDS = {name: f"compare benchmarks/{name}.txt --json RESULTS/{name}.json" for name in LISTS} | {
    "tiny": f"models {TINY} --time-limit 1m",
    "minilm": "models RESULTS/all-MiniLM-L6-v2.onnx --time-limit 1m "
    "--shape batch_size=1 --shape sequence_length=128",
    "images": f"models {IMAGES} --openvino --time-limit 1m",
    "exported": "exported RESULTS/resnet-18.onnx MODELS/quantised/vww_96_int8.tflite",
    "pytorch_inference": "pytorch inference --time-limit 20s",
    "pytorch_training": "pytorch training --time-limit 1m",
    "pytorch_gradients": "pytorch gradients --time-limit 15s",
    "quantized": "quantized --trials 64",
    "tiny_int8": f"models {TINY_INT8} --quantized --time-limit 1m",
    "minilm_int8": "models RESULTS/all-MiniLM-L6-v2-int8.onnx --quantized --time-limit 1m "
    "--shape batch_size=1 --each sequence_length=16 sequence_length=128 sequence_length=512",
    "lengths": "lengths RESULTS",
    "ranges": "ranges",
    "attention": "attention",
    "experts": "experts",
    "tuning": "tuning",
    "applying": "applying",
    "replay": "replay SPACES --only default xgboost optuna random --plot docs/search.svg",
    "shapes": "shapes",
    "kernel_tuner_replay": "kernel_tuner_replay SPACES",
    "c_kernel": "c_kernel",
    "tunables": "tunables",
}
_REGION = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def filled(page: str, figures: Mapping[str, str]) -> str:
    def region(found: re.Match[str]) -> str:
        return f"{found[1]}{figures.get(found[2], 'Not measured.').strip()}\n{found[3]}"

    return _REGION.sub(region, page)


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()


def setting() -> str:
    """What the figures hold for. Commits to documents and tests do not count."""
    code = ["--", ".", ":!docs", ":!tests", ":!examples", ":!*.md"]
    if git("status", "--porcelain", *code):
        sys.exit("Commit the code first, as the page names the commit that was measured.")
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"Commit {git('log', '-1', '--format=%h', *code)}, on `{cpu_target().key}`, with Python "
        f"{platform.python_version()}, {packages}."
    )


def run(command: str, folders: Mapping[str, Path | None]) -> str | None:
    """What it printed, if it came to its end. A missed target is a result too."""
    words = command.split()
    for name, folder in folders.items():
        if name in command and not folder:
            print(f"It needs --{name.lower()}.", file=sys.stderr)
            return None
        words = [word.replace(name, str(folder)) for word in words]
    argv = [sys.executable, "-m", f"benchmarks.{words[0]}", *words[1:]]
    done = subprocess.run(argv, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    print(done.stdout, flush=True)
    ended = done.returncode == 0 or done.stdout.rstrip(".\n").endswith("missed")
    return done.stdout if ended else None


def summary(results: Path) -> str:
    lines = ["| List | Fastest peer / tuned | Worst | Fastest peer / default | Its targets |"]
    lines.append("|---|--:|--:|--:|---|")
    for name, title in LISTS.items():
        if not (results / f"{name}.md").exists():
            continue
        rows = [Row(**row) for row in json.loads((results / f"{name}.json").read_text())]
        tuned, default = ([row.over_peer(own) for row in rows] for own in ("tuned", "default"))
        met = meets(rows, WorkloadList.read(ROOT / "benchmarks" / f"{name}.txt").aims)
        ratios = (geometric_mean(tuned), min(tuned), geometric_mean(default))
        cells = [title, *(f"{ratio:.2f}" for ratio in ratios), "met" if met else "**missed**"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=lambda text: Path(text).absolute())
    parser.add_argument("--spaces", type=lambda text: Path(text).absolute())
    parser.add_argument("--only", nargs="*", choices=COMMANDS, default=[*COMMANDS])
    arguments, measured_on = parser.parse_args(), setting()
    results = ROOT / "build" / "figures" / hashlib.sha256(measured_on.encode()).hexdigest()[:12]
    results.mkdir(parents=True, exist_ok=True)
    folders = {"MODELS": arguments.models, "SPACES": arguments.spaces, "RESULTS": results}
    for name in (name for name in arguments.only if not (results / f"{name}.md").exists()):
        print(f"==== {name}", flush=True)
        needs_models = name == "lengths" or ".onnx" in COMMANDS[name]
        if needs_models and not (results / "resnet-18.onnx").exists():
            run("model_files RESULTS", folders)
        if printed := run(COMMANDS[name], folders):
            (results / f"{name}.md").write_text(printed)
    figures = {path.stem: path.read_text() for path in results.glob("*.md")}
    made = figures | {"setting": measured_on, "summary": summary(results)}
    PAGE.write_text(filled(PAGE.read_text(), made))
    if lacking := [name for name in arguments.only if name not in figures]:
        print(f"Not measured: {', '.join(lacking)}", file=sys.stderr)
    return 1 if lacking else 0


if __name__ == "__main__":
    sys.exit(main())
