"""The instructions that an export may use: only those that it can ask the processor about."""

from collections.abc import Iterable
from dataclasses import replace

from autotune.compiler.ir.loopir import Program
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.targets.dot_products import DOT_PRODUCTS

# The words that cpuid.ll reads: CPUID 1's ECX, 7's EBX and ECX, 0x80000001's ECX, 7.1's EAX, and
# XCR0. On AArch64, hwcap.ll reads Linux's AT_HWCAP and AT_HWCAP2 as the first two.
WORDS = 6
_BITS = {
    "sse3": (0, 0), "ssse3": (0, 9), "fma": (0, 12), "sse4.1": (0, 19), "sse4.2": (0, 20),
    "popcnt": (0, 23), "avx": (0, 28), "f16c": (0, 29),
    "bmi": (1, 3), "avx2": (1, 5), "bmi2": (1, 8), "avx512f": (1, 16), "avx512dq": (1, 17),
    "avx512cd": (1, 28), "avx512bw": (1, 30), "avx512vl": (1, 31),
    "avx512vbmi": (2, 1), "lzcnt": (3, 5),
}  # fmt: skip
# An export needs one of these only if it has that dot product instruction.
_ON_DEMAND = {
    "avx512vnni": (2, 11), "avxvnni": (4, 4), "avx512bf16": (4, 5),
    "dotprod": (0, 20), "i8mm": (1, 13),
}  # fmt: skip
_SAVED_STATE = {"avx": 0x06, "avx512f": 0xE6}  # the registers that the system must save, in XCR0
_EVERYWHERE = {"64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2", "evex512", "neon", "fp-armv8"}


def needed_features(target: CpuTarget) -> list[str]:
    return [name for name in _BITS | _ON_DEMAND if name in target.features]


def checkable(target: CpuTarget, programs: Iterable[Program]) -> CpuTarget:
    """The target without the features that nothing here checks."""
    used = {DOT_PRODUCTS[name].feature for own in programs for name in own.instructions}
    kept = target.features & {*_BITS, *_EVERYWHERE, *used}
    if not target.is_x86:  # its features are not all listed, so the processor's name must go too
        return replace(target, cpu="generic", features=kept, lacks=frozenset())
    return replace(target, features=kept, lacks=target.lacks | (target.features - kept))


def needed_bits(target: CpuTarget) -> list[int]:
    words = [0] * WORDS
    for name in needed_features(target):
        word, bit = (_BITS | _ON_DEMAND)[name]
        words[word] |= 1 << bit
        words[-1] |= _SAVED_STATE.get(name, 0)
    return words
