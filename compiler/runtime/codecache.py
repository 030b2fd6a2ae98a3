"""Kernels' machine code on disk. A missing or damaged entry is compiled again."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from autotune.compiler.codegen.binary import Binary, Grid
from autotune.compiler.ir.extents import Extent, Quotient, Symbol, polynomial, terms_of
from autotune.compiler.ir.fingerprint import fingerprint
from autotune.compiler.ir.loopir import Chunks
from autotune.compiler.runtime.disk_cache import DiskCache, source_digest, warning_on_failure

KERNELS = DiskCache("code", 128 << 20, shards=16)  # about 15,000 kernels
_CLASSES: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (Grid, Chunks, Symbol, Quotient)},
    "Extent": lambda terms: polynomial(dict(terms)),
}


def cached(inputs: tuple[object, ...], make: Callable[[], Binary]) -> Binary:
    """The result of `make`, which may depend only on `inputs` and the compiler's own source."""
    if not (binary := _decoded(KERNELS.read(key := _key(inputs)))):
        binary = make()
        with warning_on_failure():
            KERNELS.write(key, _encoded(binary))
    return binary


def stored(inputs: tuple[object, ...]) -> Binary | None:
    return _decoded(KERNELS.read(_key(inputs)))


@functools.cache
def compiler_version() -> str:
    source = source_digest(Path(__file__).parents[1])
    return f"{source} {llvmlite.__version__} {llvm.llvm_version_info}"


def _key(inputs: tuple[object, ...]) -> str:
    return fingerprint((inputs, compiler_version()))


def _encoded(binary: Binary) -> bytes:
    """A line of JSON, and the code."""
    facts = json.dumps(vars(binary) | {"code": None}, default=_as_object)
    return b"%b\n%b" % (facts.encode(), binary.code)


def _decoded(body: bytes | None) -> Binary | None:
    if body is None:
        return None
    heading, _, code = body.partition(b"\n")
    return Binary(**json.loads(heading, object_hook=_from_object) | {"code": code})


def _as_object(value: Any) -> dict[str, Any]:
    fields = {"terms": terms_of(value)} if isinstance(value, Extent) else vars(value)
    return {"class": type(value).__name__, **fields}


def _from_object(fields: dict[str, Any]) -> Any:
    def tupled(value: Any) -> Any:
        return tuple(map(tupled, value)) if isinstance(value, list) else value

    make = _CLASSES.get(fields.pop("class", None), dict)
    return make(**{name: tupled(value) for name, value in fields.items()})
