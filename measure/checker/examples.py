"""The checker of a user's own kernel, whose test inputs and bounds come from its reference."""

from collections.abc import Sequence

import numpy as np

from autotune.compiler.ir.dtypes import Array, ArrayType, DType
from autotune.compiler.runtime.arrays import aligned
from autotune.compiler.workloads.workload import Workload
from autotune.extern.examples import Example
from autotune.extern.native import ALIGNMENT
from autotune.measure.checker.checker import POISONS, BaseChecker
from autotune.measure.checker.inputs import TestInput
from autotune.measure.checker.memory import PoisonedOutput, fenced

# A stray tile may land many rows away. Past a guard zone it must fault, or it could corrupt the
# worker, and a later trial would take the blame. A fence takes addresses, but no memory.
FENCE_BYTES = 16 << 20


class ExampleChecker(BaseChecker):
    def __init__(self, workload: Workload, examples: Sequence[Example]) -> None:
        self.workload, self._examples = workload, examples
        self.outputs = [
            PoisonedOutput(output, FENCE_BYTES, ALIGNMENT) for output in workload.outputs
        ]
        self.bounds = [[*example.bounds] for example in examples]
        first, *others = examples
        self.test_inputs = [TestInput(first.name, tuple(map(_like_a_callers, workload.inputs)))]
        for example in others:
            arrays = tuple(map(_before_a_fence, workload.inputs))
            self.test_inputs.append(TestInput(example.name, arrays, scalars=example.scalars))
        self._fill_inputs()
        self.checksums = self._checksums()

    def _fill_inputs(self) -> None:
        for test_input, example in zip(self.test_inputs, self._examples, strict=True):
            for array, values in zip(test_input.arrays, example.arrays, strict=True):
                array[...] = values


def _like_a_callers(array: ArrayType) -> Array:
    memory = aligned((array.nbytes + ALIGNMENT,), np.dtype(np.uint8))
    return memory[ALIGNMENT:].view(array.dtype.numpy).reshape(array.shape)


def _before_a_fence(array: ArrayType) -> Array:
    size = -(-array.nbytes // ALIGNMENT) * ALIGNMENT
    memory = fenced(ArrayType(DType.u8, (size,)), fence_bytes=FENCE_BYTES)
    memory[array.nbytes :] = POISONS[1]  # a huge number, which spoils any result that uses it
    return memory[: array.nbytes].view(array.dtype.numpy).reshape(array.shape)
