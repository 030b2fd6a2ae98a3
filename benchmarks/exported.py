"""C programs with exported models: their results, sizes, libraries and speed, beside `model.run`.

python -m benchmarks.exported resnet-18.onnx vww_96_int8.tflite

A program for AArch64 runs under qemu, if that and a cross compiler are installed.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import autotune
from autotune.compiler.graph.importers import open_model
from autotune.models.profile import sample_input
from autotune.models.shapes import input_types
from benchmarks.turns import take_turns

SPARE_BYTES = 2e6  # that a program may have beyond the model's file
LIBRARIES = {"libc", "libm", "libpthread"}
CROSS_COMPILER, QEMU = "aarch64-linux-gnu-gcc", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
EMULATED_BYTES = 1e6  # of the largest model that is emulated too
# It maps its input and its output, and prints the seconds of the first call and of a later one.
MAIN = """
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include "net.h"
static void *mapped(const char *name) {
    int file = open(name, O_RDWR);
    return mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}
static double now(void) {
    struct timespec time;
    return clock_gettime(CLOCK_MONOTONIC, &time), time.tv_sec + time.tv_nsec * 1e-9;
}
int main(void) {
    void *x = mapped("x"), *y = mapped("y");
    double start = now(), first = 0;
    int calls = 0;
    for (; calls < 2 || now() < start + 1; calls++) {
        if (net(x, y)) return 1;
        if (!calls) first = now() - start, start = now();
    }
    printf("%g %g", first, (now() - start) / (calls - 1));
}
"""


def measure(path: Path, target: str, folder: Path) -> bool:
    """Prints a row for a model with one input and one output. Returns if it meets the targets."""
    (x,) = map(sample_input, input_types(open_model(path).inputs, {}))
    (y,) = (model := autotune.load_model(path, None)).run(x)
    (folder / "x").write_bytes(x.tobytes())
    (folder / "y").write_bytes(bytes(y.nbytes))
    (folder / "main.c").write_text(MAIN)
    run, is_native = partial(subprocess.check_output, cwd=folder, text=True), target == "cpu"
    run([sys.executable, "-m", "autotune", "export", path, "--name", "net", "--target", target])
    run(["cc" if is_native else CROSS_COMPILER, "main.c", "net.o", "-lpthread", "-lm"])
    first, later = map(float, run([*([] if is_native else QEMU), "./a.out"]).split())
    is_same = (folder / "y").read_bytes() == y.tobytes()
    needed = set(re.findall(r"NEEDED.*\[(\w+)", run(["readelf", "-d", "a.out"])))
    more = (folder / "a.out").stat().st_size - path.stat().st_size
    times = first, later, take_turns({"run": partial(model.run, x)})["run"]
    cells = [path.stem, target, "yes" if is_same else "no", f"{more / 1e6:+.2f}"]
    cells += [", ".join(sorted(needed)), *(f"{t * 1e3:,.2f}" if is_native else "" for t in times)]
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_same and needed <= LIBRARIES and more <= SPARE_BYTES


def main() -> None:
    titles = "Model | Target | Same bits | MB over the file | Links | First call, ms | Later, ms"
    print(f"| {titles} | `model.run`, ms |")
    print("|---|---|---|--:|---|--:|--:|--:|")
    results, emulates = [], shutil.which(CROSS_COMPILER) and shutil.which(QEMU[0])
    for path in (Path(name).absolute() for name in sys.argv[1:]):
        is_small = path.stat().st_size < EMULATED_BYTES
        for target in ["cpu", *(["cpu:aarch64+dotprod"] if emulates and is_small else [])]:
            with tempfile.TemporaryDirectory() as folder:
                results.append(measure(path, target, Path(folder)))
    verdict = "met" if all(results) else "missed"
    print(f"\nTargets of the same bits, 2 MB and no other library: {verdict}")


if __name__ == "__main__":
    main()
