"""The C header of an export."""

from __future__ import annotations

import ctypes
import ctypes.util
import re
import textwrap
from dataclasses import dataclass
from enum import IntEnum

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import ROWS, Extent, Symbol
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.workload import Workload
from autotune.exporting.features import needed_features
from autotune.exporting.parts import Export


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: DType
    shape: tuple[int | str, ...]
    is_output: bool


class Status(IntEnum):
    OK = 0
    UNSUPPORTED_CPU = 1
    BAD_ARGUMENT = 2
    OUT_OF_MEMORY = 3
    BAD_INDEX = 4


_TYPES = {"f32": "float", "f64": "double", "f16": "uint16_t", "bf16": "uint16_t", "bool": "uint8_t"}
_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype
default delete do double dynamic_cast else enum explicit export extern false float for friend goto
if inline int linux long main mutable namespace new noexcept not not_eq nullptr operator or or_eq
private protected public register reinterpret_cast requires restrict return short signed sizeof
static static_assert static_cast std struct switch template this thread_local throw true try
typedef typeid typename typeof union unix unsigned using virtual void volatile while xor xor_eq
"""
# What the standard headers define as macros or types, so that no library has it as a symbol.
_MACROS = re.compile(
    r"NULL|EOF|I|NAN|INFINITY|HUGE_VAL[FL]?|BUFSIZ|FILE|EDOM|ERANGE|EILSEQ|CHAR_BIT|CLOCKS_PER_SEC"
    r"|(EXIT|SEEK|FP|FE|FLT|DBL|LDBL|LC|M|MATH)_[0-9A-Z_]+|U?INT(\d+|MAX)_C"
    r"|(U?INT\w*|SIZE|PTRDIFF|SIG_ATOMIC|WINT|RAND|[SUW]?CHAR|U?SHRT|U?L?LONG)_(MIN|MAX|WIDTH)"
    r"|is(finite|inf|nan|normal|unordered|less|greater|lessequal|greaterequal|lessgreater)"
    r"|signbit|fpclassify|math_errhandling|assert|errno|offsetof|complex|imaginary|noreturn"
    r"|unreachable|alloca|stdin|stdout|stderr|jmp_buf|va_(arg|copy|end|list|start)"
)


def check_name(name: str) -> None:
    if not _is_free(name):
        raise InvalidValueError(
            "the name must be one that C and C++ leave free, of up to 64 letters, digits and _, "
            f"such as top1: not {name!r}."
        )
    libraries = (ctypes.CDLL(ctypes.util.find_library(each)) for each in ("c", "m"))
    if name.startswith("pthread_") or any(hasattr(each, name) for each in libraries):
        raise InvalidValueError(f"the C library has a {name!r} already. Choose another name.")


def parameters(workload: Workload) -> list[Parameter]:
    """The inputs and then the outputs. They keep the definition's names if C allows them all."""
    count, results = len(workload.inputs), range(len(workload.outputs))
    outs, sizes = (
        [f"out{n}" for n in results] if len(results) > 1 else ["out"],
        size_names(workload),
    )
    own = [source.name for source in workload.definition.inputs[:count]]
    usable = all(_is_free(name) and name not in (ROWS, *sizes.values(), *outs) for name in own)
    names = [*(own if usable else (f"in{place}" for place in range(count))), *outs]
    return [
        Parameter(name, a.dtype, tuple(text_of(n, workload) for n in a.shape), place >= count)
        for place, (name, a) in enumerate(
            zip(names, workload.signature + workload.results, strict=True)
        )
    ]


def size_names(workload: Workload) -> dict[Symbol, str]:
    """The symbols keep their names if C allows them all."""
    symbols = workload.symbols
    usable = all(_is_free(s.name) and not re.fullmatch(r"(in|out)\d*", s.name) for s in symbols)
    return {own: own.name if usable else f"size{place}" for place, own in enumerate(symbols)}


def text_of(extent: int, workload: Workload) -> int | str:
    """A constant, or a formula of the names that an export gives to the symbols."""
    return extent.text(size_names(workload).__getitem__) if isinstance(extent, Extent) else extent


def header(export: Export, target: CpuTarget) -> str:
    arrays = parameters(export.workload)
    signature = [f"{'' if a.is_output else 'const '}{_c_type(a.dtype)} *{a.name}" for a in arrays]
    shapes = [f" *   {a.name}: {a.dtype.name}[{','.join(map(str, a.shape))}]" for a in arrays]
    for symbol, name in size_names(export.workload).items():
        signature.append(f"int64_t {name}")
        shapes.append(f" *   {name}: from {symbol.low} to {symbol.high}")
    notes = (
        "Arrays are in row-major order with no gaps, and no output may overlap another array. "
        f"It uses up to {target.threads} threads, or AUTOTUNE_NUM_THREADS, and is thread-safe. "
        f"It needs a processor with: {', '.join(needed_features(target)) or 'nothing special'}. "
        "It returns AUTOTUNE_OK, or another code having written nothing."
    )
    lines = [
        f"/* Written by autotune. Link {export.name}.o with -lpthread -lm. */",
        f"#ifndef AUTOTUNE_EXPORT_{export.name}\n#define AUTOTUNE_EXPORT_{export.name}\n",
        "#include <stdint.h>\n",
        "#ifndef AUTOTUNE_OK",
        *(f"#define AUTOTUNE_{status.name} {status.value}" for status in Status),
        "#endif\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        f"/* {export.workload}\n *",
        *shapes,
        " *",
        *textwrap.wrap(notes, 100, initial_indent=" * ", subsequent_indent=" * "),
        " */",
        f"int {export.name}({', '.join(signature)});\n",
        "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
    ]
    return "\n".join(lines)


def _is_free(name: str) -> bool:
    reserved = name in _KEYWORDS.split() or name.endswith("_t") or name.startswith("AUTOTUNE_")
    is_name = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name)
    return bool(is_name) and not (reserved or _MACROS.fullmatch(name))


def _c_type(dtype: DType) -> str:
    return _TYPES.get(dtype.name, f"{dtype.value}_t")
