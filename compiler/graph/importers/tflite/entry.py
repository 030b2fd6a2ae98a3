"""What the table says of a TFLite operator, and what its translation is given."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from autotune.compiler.ir.dtypes import DType


class Context(NamedTuple):
    importer: Any
    options: Any  # the schema's table
    results: list[DType]
    shapes: list[tuple[int, ...]]  # of the results, as the file has them
    key: Hashable  # of the operator, for state of its own
    assign: Callable[[int, Any], None]  # gives a value to the variable that is an input


@dataclass(frozen=True)
class Entry:
    version: int  # the newest known version of the operator; a later one may mean something else
    translate: Callable[..., Any]  # (context, its inputs) -> its results, before any activation
    options: str = ""  # the name of its table, less "Options"
    limit: str = ""  # what it cannot do, if it is only partly supported
    # Quantised, it works on the integers as they are stored, and not on what they stand for.
    as_stored: bool = False
    weighted: tuple[int, int, int] | None = None  # the places of its data, weights and bias
    by_rows: bool = False  # float data is quantised for each row, and not for each image

    converts: bool = False  # it quantises or dequantises, and so heeds the scales of i32 too
    keeps_steps: bool = False  # it only selects elements, and so keeps integers of one encoding
    recurs: bool = False  # its fused activation applies within each step, and not to its result

    @property
    def quantized(self) -> str:
        return "integers" if self.as_stored or self.weighted or self.keeps_steps else "f32"
