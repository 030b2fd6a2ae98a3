"""The cross compiler and the emulator that run AArch64 programs on another processor."""

import subprocess
from pathlib import Path

COMPILER, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"
CPU = "neoverse-n1"  # NEON with no SVE, as in Graviton 2 and Ampere Altra


def emulator(cpu=CPU):
    """A command's first words. Programs get the cross compiler's C library."""
    libc = subprocess.check_output([COMPILER, "-print-file-name=libc.so.6"], text=True).strip()
    return [QEMU, "-cpu", cpu, "-L", str(Path(libc).resolve().parent.parent)]
