"""An export holds a model's weights as its file does. Its first call packs them, on the target."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from autotune.compiler.codegen.binary import packer_name
from autotune.compiler.codegen.emitter import workspace_layout
from autotune.compiler.codegen.operations import I8, I32, I64, POINTER, Value
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.ir.fingerprint import fingerprint
from autotune.compiler.ir.loopir import CACHE_LINE, Program
from autotune.exporting.function import VOID, ExportedFunction
from autotune.models.planning import WeightRecipe

MAX_BYTES = 2000 << 20  # as they lie and as packed, since code reaches 2 GiB from itself


class Place(NamedTuple):
    array: str  # "data", which is in the file; or "packed" or "scratch", which start as zeros
    start: int


class ModelWeights:
    def __init__(self, function: ExportedFunction) -> None:
        self._function, self._data = function, bytearray(CACHE_LINE)
        self._sizes = {"packed": 0, "scratch": 0, "workspace": 0}
        self._known: dict[object, Place] = {}
        self._steps: list[tuple[str, Place, Place]] = []  # a kernel, its input and its result
        self._arrays = {
            name: ir.GlobalVariable(function.module, I8, name) for name in ("data", *self._sizes)
        }
        for own in self._arrays.values():
            own.type, own.align = POINTER, CACHE_LINE

    def constant(self, array: Array) -> Place:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        if (key := hashlib.sha256(data).digest()) not in self._known:
            self._known[key] = Place("data", len(self._data))
            self._data += data
            self._data += bytes(-len(self._data) % CACHE_LINE)
        return self._known[key]

    def prepared(self, recipe: WeightRecipe, name_of: Callable[[int], str]) -> Place:
        """`name_of` names the planned model's kernels. Buckets that pack alike share the result."""
        steps, kernels = list[tuple[str, Program]](), self._function.kernels
        if recipe.transform is not None:
            steps.append((name := name_of(recipe.transform), kernels[name]))
        if recipe.packer:
            name, place = name_of(recipe.packer[0]), recipe.packer[1]
            steps.append((f"{name}.{packer_name(place)}", dict(kernels[name].packers)[place]))
        found = self.constant(recipe.constant.value)
        if (key := (found, *(fingerprint(program) for _, program in steps))) not in self._known:
            for name, program in steps:
                array = "packed" if name == steps[-1][0] else "scratch"
                result = Place(array, self._sizes[array] if array == "packed" else 0)
                self._grow(array, result.start + program.arguments[-1].nbytes)
                self._grow("workspace", workspace_layout(program)[1])
                self._steps.append((name, found, found := result))
            self._known[key] = found
        return self._known[key]

    def address(self, place: Place) -> Value:
        start = [I64(place.start)]
        return self._function.builder.gep(self._arrays[place.array], start, source_etype=I8)

    def emit_call(self) -> None:
        """Emit the call that prepares the weights, once in a process."""
        function = self._function
        self._prepare = ir.Function(function.module, ir.FunctionType(VOID, []), "prepare")
        once = ir.GlobalVariable(function.module, I32, "prepared")
        once.initializer, once.type = I32(0), POINTER
        function.call("pthread_once", I32, once, function.builder.bitcast(self._prepare, POINTER))

    def finish(self) -> None:
        """Emit what that call runs. The exported function must be complete."""
        if (total := len(self._data) + sum(self._sizes.values())) > MAX_BYTES:
            raise InvalidValueError(
                f"an export's weights take at most {MAX_BYTES / 1e9:.1f} GB, as they lie and as "
                f"packed together. These take {total / 1e9:.1f} GB."
            )
        function = self._function
        function.data, function.builder = (
            self._data,
            ir.IRBuilder(self._prepare.append_basic_block()),
        )
        slots, workspace = function.local(POINTER, 2), self._arrays["workspace"]
        for name, *places in self._steps:
            function.fill(slots, map(self.address, places))
            function.call("run_kernel", VOID, function.kernel(name), slots, workspace)
        function.builder.ret_void()
        for name, size in self._sizes.items():
            own = self._arrays[name]
            own.value_type = ir.ArrayType(I8, max(size, 1))
            own.initializer = own.value_type(None)

    def _grow(self, array: str, size: int) -> None:
        self._sizes[array] = max(self._sizes[array], size + -size % CACHE_LINE)
