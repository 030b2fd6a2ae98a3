"""The C header of an export."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from enum import IntEnum

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.targets.cpu import CpuTarget
from autotune.exporting.features import needed_features
from autotune.exporting.interface import STATE, Interface, aside


class Status(IntEnum):
    OK = 0
    UNSUPPORTED_CPU = 1
    BAD_ARGUMENT = 2
    OUT_OF_MEMORY = 3
    BAD_INDEX = 4


_TYPES = {"f32": "float", "f64": "double", "f16": "uint16_t", "bf16": "uint16_t", "bool": "uint8_t"}


def header(interface: Interface, target: CpuTarget) -> str:
    name, arrays, state = interface.name, interface.arrays, interface.state_bytes
    signature = [
        f"{'' if a.is_output else 'const '}{_c_type(a.type.dtype)} *{a.name}" for a in arrays
    ]
    signature += [f"int64_t {own}" for own in interface.sizes.values()]
    shapes = [*map(interface.described, arrays)]
    for symbol, own in interface.sizes.items():
        shapes.append(f"{own}: from {symbol.low} to {symbol.high}{aside(symbol.name, own)}")
    if state:
        signature.append(f"void *{STATE}")
        shapes.append(f"{STATE}: {name}_STATE_BYTES that last between calls. Zero them to start.")
    features = ", ".join(needed_features(target))
    needs = target.triple.partition("-")[0] + (f" with {features}" if features else "")
    notes = (
        "Arrays are in row-major order with no gaps, and no output may overlap another array. "
        f"It uses up to {target.threads} threads, or AUTOTUNE_NUM_THREADS, and is thread-safe. "
        f"It needs Linux on {needs}. "
        "It returns AUTOTUNE_OK, or another code having written nothing."
    )
    lines = [
        f"/* Written by autotune. Link {name}.o with -lpthread -lm. */",
        f"#ifndef AUTOTUNE_EXPORT_{name}\n#define AUTOTUNE_EXPORT_{name}\n",
        "#include <stdint.h>\n",
        "#ifndef AUTOTUNE_OK",
        *(f"#define AUTOTUNE_{status.name} {status.value}" for status in Status),
        "#endif\n",
        *([f"#define {name}_STATE_BYTES {state}\n"] if state else []),
        *_quantization(interface),
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        f"/* {interface.title}\n *",
        *(f" *   {line}" for line in (*shapes, *interface.notes)),
        " *",
        *textwrap.wrap(notes, 100, initial_indent=" * ", subsequent_indent=" * "),
        " */",
        f"int {name}({', '.join(signature)});\n",
        "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
    ]
    return "\n".join(lines)


def _quantization(interface: Interface) -> Iterator[str]:
    for array in interface.arrays:
        if array.quantization:
            (scale, zero), prefix = array.quantization, f"{interface.name}_{array.name}"
            yield f"/* An integer q in {array.name} stands for SCALE * (q - ZERO_POINT). */"
            yield f"#define {prefix}_SCALE {scale:.8e}f\n#define {prefix}_ZERO_POINT ({zero})\n"


def _c_type(dtype: DType) -> str:
    return _TYPES.get(dtype.name, f"{dtype.value}_t")
