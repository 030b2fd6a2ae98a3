"""What an exported function takes: its arrays and its sizes, with names that C allows."""

from __future__ import annotations

import ctypes
import ctypes.util
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.extents import ROWS, Extent, Symbol
from autotune.compiler.workloads.workload import Workload

STATE = "state"  # a model's last parameter, if it has variables
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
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
    if not _NAME.fullmatch(name):
        raise InvalidValueError(
            f"a name is a letter and up to 63 more letters, digits or _, as top1 is: not {name!r}."
        )
    if not _is_free(name):
        raise InvalidValueError(
            f"the name must be one that C and C++ leave free, and {name!r} is a keyword, a macro "
            "or reserved. Choose another name."
        )
    libraries = (ctypes.CDLL(ctypes.util.find_library(each)) for each in ("c", "m"))
    if name.startswith("pthread_") or any(hasattr(each, name) for each in libraries):
        raise InvalidValueError(f"the C library already has {name!r}. Choose another name.")


@dataclass(frozen=True)
class Parameter:
    name: str
    type: ArrayType
    is_output: bool
    label: str = ""  # what a model's file calls it
    quantization: tuple[float, int] | None = None  # its scale and its zero point


@dataclass(frozen=True)
class Interface:
    name: str
    title: str
    arrays: Sequence[Parameter]  # the inputs, and then the outputs
    sizes: Mapping[Symbol, str]
    state_bytes: int = 0
    notes: Sequence[str] = ()  # further lines about the shapes

    @staticmethod
    def of(name: str, workload: Workload) -> Interface:
        names = [source.name for source in workload.definition.inputs[: len(workload.inputs)]]
        sizes = size_names(workload.symbols)
        arrays = parameters(names, workload.signature, workload.results, sizes)
        return Interface(name, str(workload), arrays, sizes)

    def text_of(self, extent: int) -> int | str:
        """A constant, or a formula of the sizes."""
        return extent.text(self.sizes.__getitem__) if isinstance(extent, Extent) else extent

    def described(self, array: Parameter) -> str:
        shape = ",".join(str(self.text_of(extent)) for extent in array.type.shape)
        return f"{array.name}: {array.type.dtype.name}[{shape}]{aside(array.label, array.name)}"


def aside(label: str, name: str) -> str:
    """For a comment: the name in the model's file, with nothing that could end the comment."""
    plain = re.sub(r"[^A-Za-z0-9_.:/ -]", "_", label)
    return f', called "{plain}"' if label and label != name else ""


def parameters(
    names: Sequence[str],
    inputs: Sequence[ArrayType],
    outputs: Sequence[ArrayType],
    sizes: Mapping[Symbol, str],
    taken: Sequence[str] = (),
) -> list[Parameter]:
    """The inputs keep their names if C allows them all."""
    outs = [f"out{n}" for n in range(len(outputs))] if len(outputs) > 1 else ["out"]
    usable = all(
        _is_free(own) and own not in (ROWS, *taken, *sizes.values(), *outs) for own in names
    )
    ins = names if usable and len({*names}) == len(names) else [f"in{n}" for n in range(len(names))]
    pairs = enumerate(zip([*ins, *outs], [*inputs, *outputs], strict=True))
    return [Parameter(name, own, place >= len(inputs)) for place, (name, own) in pairs]


def size_names(symbols: Sequence[Symbol], taken: Sequence[str] = ()) -> dict[Symbol, str]:
    """The symbols keep their names if C allows them all."""
    others = "|".join([r"(in|out)\d*", *taken])
    usable = all(_is_free(own.name) and not re.fullmatch(others, own.name) for own in symbols)
    return {own: own.name if usable else f"size{place}" for place, own in enumerate(symbols)}


def _is_free(name: str) -> bool:
    reserved = name in _KEYWORDS.split() or name.endswith("_t") or name.startswith("AUTOTUNE_")
    return bool(_NAME.fullmatch(name)) and not (reserved or _MACROS.fullmatch(name))
