"""Building graph IR with array-like syntax. Constants are folded at once."""

from __future__ import annotations

import math
import operator
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.frontend.shapes import resolved
from autotune.compiler.graph import ir, shape_values
from autotune.compiler.graph.assumptions import Assumptions, UnmeasuredError, name_of
from autotune.compiler.graph.checking import type_of
from autotune.compiler.graph.operators import OPERATORS, evaluate, result_type
from autotune.compiler.graph.operators.operator import Kind
from autotune.compiler.graph.shortcuts import shortened
from autotune.compiler.ir.dtypes import MAX_ELEMENTS, Array, ArrayType, DType, broadcast_shapes
from autotune.compiler.ir.extents import extents_in, is_dynamic, most

MAX_NODES = 1_000_000
MAX_COUNT = 1 << 24  # entries in a table of indices that an importer computes
SMALL = 1024  # elements; a constant result that is no larger is always folded
# A larger one is folded too, unless it outgrows both MAX_GROWN and its operands, or the folded
# results together would take more than FOLDED_BYTES plus FOLDED_COPIES of the model's weights.
MAX_GROWN, FOLDED_BYTES, FOLDED_COPIES = 1 << 20, 512 << 20, 8


MAX_MEASURED = 16  # elements of an array that gives a shape, axes or margins when the model runs


class NotStaticError(InvalidValueError):
    """A shape depends on what the model is given when it runs."""


def _binary(name: str, *, swapped: bool = False) -> Callable[[Node, Any], Node]:
    return lambda one, other: one.builder.map(name, *((other, one) if swapped else (one, other)))


class Node:
    """A value that is being built. A Python number that is combined with it takes its dtype.

    Inside one of a model's operators, f16 and bf16 are held in f32. Such a node is `narrow`: it has
    that dtype, its atom is f32, and `rounded` is called on what the operator gives.
    """

    __array_priority__ = 100

    def __init__(self, builder: Builder, atom: ir.Atom, narrow: DType | None = None) -> None:
        self.builder, self._atom, self.narrow = builder, atom, narrow

    @property
    def atom(self) -> ir.Atom:
        return self._atom

    @property
    def key(self) -> object:
        """Equal for nodes of one value. Asking for it emits nothing, as `atom` may."""
        return self._atom

    @property
    def type(self) -> ArrayType:
        if not isinstance(self.atom.type, ArrayType):
            raise InvalidValueError(f"an array is needed, not {self.atom.type}.")
        return replace(self.atom.type, dtype=self.narrow) if self.narrow else self.atom.type

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def is_constant(self) -> bool:
        return isinstance(self.atom, ir.Constant)

    @property
    def value(self) -> Array:
        """Its elements: constants, or extents. Those that come from data are measured in a run."""
        known = self.builder.known(self.atom)
        return self.builder.measured(self) if known is None else known

    def numbers(self) -> list[Any]:
        return list(self.value.reshape(-1).tolist())

    def axis(self, axis: int, extra: int = 0) -> int:
        """`axis` counted from the front, as if the node had `extra` more axes."""
        if not -(rank := self.rank + extra) <= axis < rank:
            raise InvalidValueError(f"axis {axis} is out of bounds for {self.type}.")
        return axis % rank

    def apply(self, name: str, *others: Node, **options: Any) -> Node:
        return self.builder.apply(name, self, *others, **options)

    def astype(self, dtype: DType) -> Node:
        if dtype.is_narrow and getattr(self.atom.type, "dtype", None) is DType.f32:
            return Node(self.builder, self.atom, dtype)
        return self.builder.emit(ir.Apply((self.atom,), "cast", (("dtype", dtype),)))

    def overridden(self, name: str, args: Sequence[Node], options: dict[str, Any]) -> Node | None:
        """A subclass's own way to apply an operator that it is an operand of, if it has one."""
        return None

    def rounded(self) -> Node:
        return self.builder.rounded(self.atom, self.narrow) if self.narrow else self

    def reshape(self, *shape: int) -> Node:
        """One extent may be -1."""
        return self.apply("reshape", shape=resolved(self.type, shape))

    def transpose(self, *order: int) -> Node:
        if sorted(axes := tuple(map(self.axis, order))) != [*range(self.rank)]:
            raise InvalidValueError(f"{list(order)} is no order of the axes of {self.type}.")
        return self.apply("transpose", order=axes)

    def broadcast(self, *shape: int) -> Node:
        if broadcast_shapes(self.shape, shape) != shape:
            raise InvalidValueError(f"{self.type} does not broadcast to {list(shape)}.")
        return self.apply("broadcast", shape=shape)

    def items(self) -> list[Node]:
        """The items of a tuple."""
        if not isinstance(self.atom.type, ir.TupleType):
            raise InvalidValueError(f"a sequence is needed, not {self.atom.type}.")
        count = len(self.atom.type.items)
        return [self.builder.emit(ir.Item((self.atom,), place)) for place in range(count)]

    def __call__(self, *args: Node) -> Node:
        return self.builder.emit(ir.Call((self.atom, *(arg.atom for arg in args))))

    def __neg__(self) -> Node:
        return self.apply("negative")

    def __invert__(self) -> Node:
        return self.apply("invert")

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swapped=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swapped=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swapped=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swapped=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swapped=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    equals, differs = _binary("equal"), _binary("not_equal")


class Builder:
    def __init__(self, assumptions: Assumptions | None = None) -> None:
        self.label = ""  # for what is built next
        self.loops = 0  # how many enclose it
        self._assumptions, self._measured = assumptions or Assumptions(), Counter[str]()
        self._made: ChainMap[object, Any] = ChainMap()  # see `once`
        self._open: list[list[ir.Let | ir.Define]] = []
        self._values: dict[ir.Atom, ir.Value] = {}
        self._shapes: dict[ir.Atom, Array] = {}  # see `shape_values`
        self._room = FOLDED_BYTES

    @contextmanager
    def labelled(self, label: str) -> Iterator[None]:
        """Build under this label meanwhile, and then go back to the present one."""
        earlier, self.label = self.label, label
        try:
            yield
        finally:
            self.label = earlier

    def constant(self, value: Any, dtype: DType | None = None) -> Node:
        """A number or an array. One with dynamic extents in it is constant only within a call."""
        if [*extents_in(value)]:
            own = value if isinstance(value, tuple) else (value,)
            shape = (len(own),) if own is value else ()
            found = self._shape_value(shape_values.as_objects(own, shape), DType.i64)
            return found.astype(dtype or DType.i64)
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype and dtype.numpy)
            exact = not dtype or np.array_equal(array, np.asarray(value, float), equal_nan=True)
            narrow = dtype if dtype and dtype.is_narrow and not exact else None
            array = np.asarray(value, np.float32) if narrow else array
        if dtype and not (exact or dtype.is_float) and np.asarray(value).dtype.kind == "f":
            raise InvalidValueError(f"it has fractions, and its operands are {dtype.name}.")
        self._room += FOLDED_COPIES * array.nbytes
        return Node(self, ir.Constant(array), narrow)

    def known(self, atom: ir.Atom) -> Array | None:
        return atom.value if isinstance(atom, ir.Constant) else self._shapes.get(atom)

    def as_extent(self, node: Node) -> Node:
        """The extent that a float was converted from, as exporters do; otherwise the node."""
        source = self._values.get(node.atom)
        is_cast = isinstance(source, ir.Apply) and source.operator == "cast"
        return (
            Node(self, source.args[0])
            if source and is_cast and source.args[0] in self._shapes
            else node
        )

    def once(self, key: object, make: Callable[[], Any]) -> Any:
        """What `make` gave for this key earlier, if that is still in scope."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def measured(self, sizes: Node, limit: float = math.inf) -> Array:
        """An extent for each element of an array, which is at most `limit`."""
        if (known := self.known(sizes.atom)) is not None:
            return known
        count, is_whole = sizes.type.elements, sizes.dtype.numpy.kind in "iu"
        if self.loops or not is_whole or is_dynamic(count) or count > MAX_MEASURED:
            where = ", and on a loop's iteration" if self.loops else ""
            raise NotStaticError(
                f"a shape, an axis or a size depends on the model's inputs{where}."
            )

        def extents() -> Array:
            names = [name_of(self.label, self._measured[self.label] + n) for n in range(count)]
            self._measured[self.label] += count
            found: list[Any] = [self._assumptions.extent(name, most(limit)) for name in names]
            self.emit(ir.Measure((sizes.atom,), tuple(zip(names, found, strict=True))))
            if any(extent is None for extent in found):
                raise UnmeasuredError("a size comes from data, inside a branch, and fits no range.")
            return shape_values.as_objects(found, sizes.shape)

        array: Array = self.once(("measured", sizes.atom), extents)
        return array

    def _shape_value(self, array: Array, dtype: DType) -> Node:
        """It is also an operator, which is dropped unless a kernel needs its values."""
        if not any(map(is_dynamic, values := tuple(array.reshape(-1).tolist()))):
            return Node(self, ir.Constant(array.astype(dtype.numpy)))
        zero = ir.Constant(np.zeros((), dtype.numpy))
        value = ir.Apply((zero,), "extents", (("values", values), ("shape", array.shape)))
        found = self._bound(value, ArrayType(dtype, array.shape))
        self._shapes[found.atom] = array
        return found

    def counting(self, count: int) -> Array:
        """`np.arange(count)`, with a limit, since a model file can ask for any count."""
        if not 0 <= (count := operator.index(count)) <= MAX_COUNT:
            raise InvalidValueError(f"a table of indices has 0 to 2^24 entries, not {count}.")
        return np.arange(count)

    def apply(self, name: str, *args: Node, **options: Any) -> Node:
        named, types = tuple(options.items()), tuple(arg.type for arg in args)
        found, own = result_type(name, types, named), OPERATORS[name]
        if special := next(filter(None, (a.overridden(name, args, options) for a in args)), None):
            return special
        value = ir.Apply(tuple(arg.atom for arg in args), name, named)
        needs_no_rounding = own.exact and not any(arg.narrow for arg in args)
        if needs_no_rounding or not (isinstance(found, ArrayType) and found.dtype.is_narrow):
            return self.emit(value)
        if own.kind in (Kind.MOVE, Kind.PICK):
            atoms = (a.astype(DType.f32).atom if a.dtype.is_narrow else a.atom for a in args)
            return Node(self, self.emit(replace(value, args=tuple(atoms))).atom, found.dtype)
        return Node(self, self.emit(replace(value, dtype=DType.f32)).atom, found.dtype)

    def rounded(self, atom: ir.Atom, dtype: DType) -> Node:
        """Round to `dtype`, before any reshape or transpose, so that the producer can do it."""
        source = self._values.get(atom)
        if isinstance(source, ir.Apply) and OPERATORS[source.operator].kind is Kind.MOVE:
            return self.emit(replace(source, args=(self.rounded(source.args[0], dtype).atom,)))
        return self.emit(ir.Apply((atom,), "cast", (("dtype", dtype),)))

    def map(self, name: str, *operands: Any) -> Node:
        """An elementwise operator, on nodes and numbers."""
        return self.apply(name, *self._alike(operands))

    def where(self, condition: Node, then: Any, otherwise: Any) -> Node:
        return self.apply("where", condition, *self._alike([then, otherwise]))

    def together(self, items: Iterable[Node]) -> Node:
        return self.emit(ir.Tuple(tuple(item.atom for item in items)))

    def choose(self, condition: Node, then: Callable[[], Node], other: Callable[[], Node]) -> Node:
        return self.emit(ir.If((condition.atom,), self.block(then), self.block(other)))

    def function(self, name: str, types: Sequence[ir.Type], body: Callable[..., Node]) -> Node:
        """A local function that does not call itself."""
        self.define([function := self.closed(name, types, body)])
        return Node(self, function.var)

    def closed(self, name: str, types: Sequence[ir.Type], body: Callable[..., Node]) -> ir.Function:
        parameters = tuple(ir.Var(f"{name}.{place}", own) for place, own in enumerate(types))
        block = self.block(lambda: body(*(Node(self, each) for each in parameters)))
        return ir.Function.of(name, parameters, block)

    def define(self, functions: Iterable[ir.Function]) -> None:
        self._open[-1].append(ir.Define(tuple(functions)))

    def block(self, body: Callable[[], Node]) -> ir.Block:
        self._open.append(bindings := list[ir.Let | ir.Define]())
        self._made = self._made.new_child()
        try:
            result = body()
        finally:
            self._open.pop()
            self._made = self._made.parents
        return ir.Block(tuple(bindings), result.atom)

    def emit(self, value: ir.Value) -> Node:
        found, source = type_of(value), self._values.get(value.args[0]) if value.args else None
        if isinstance(value, ir.Item) and isinstance(source, ir.Tuple):
            return Node(self, source.args[value.place])
        if isinstance(value, ir.Apply):
            if (short := shortened(value, source, found)) is not value:
                return self.emit(short) if isinstance(short, ir.Apply) else Node(self, short)
            if folded := self._folded(value, found):
                return folded
        return self._bound(value, found)

    def _bound(self, value: ir.Value, found: ir.Type) -> Node:
        if len(self._values) >= MAX_NODES:
            raise InvalidValueError(f"a model has at most {MAX_NODES:,} operators, once unrolled.")
        self._values[var := ir.Var(self.label, found)] = value
        self._open[-1].append(ir.Let(var, value, self.label))
        return Node(self, var)

    def _folded(self, value: ir.Apply, found: ir.Type) -> Node | None:
        results: Any = found.items if isinstance(found, ir.TupleType) else (found,)
        if most(size := results[0].elements) > MAX_ELEMENTS:
            raise InvalidValueError(f"{found} is larger than any memory (2^56 elements).")
        if is_dynamic(size) or [*extents_in(value.options)] or OPERATORS[value.operator].at_load:
            return None
        if size and any(arg in self._shapes for arg in value.args):
            known = [own for arg in value.args if (own := self.known(arg)) is not None]
            array = (
                shape_values.folded(value, known, found) if len(known) == len(value.args) else None
            )
            return None if array is None else self._shape_value(array, results[0].dtype)
        arrays = [arg.value for arg in value.args if isinstance(arg, ir.Constant)]
        if size and len(arrays) < len(value.args):
            return None
        grows = size > max(MAX_GROWN, sum(array.size for array in arrays))
        if size > SMALL and (grows or results[0].nbytes > self._room):
            return None
        self._room -= results[0].nbytes
        if size:
            made = evaluate(value.operator, arrays, value.options, found)
            made = made if isinstance(made, tuple) else [made]
        else:
            if [*extents_in(tuple(own.shape for own in results))]:
                return None
            made = [np.empty(own.shape, own.dtype.numpy) for own in results]
        nodes = [Node(self, ir.Constant(array)) for array in made]
        return self.together(nodes) if isinstance(found, ir.TupleType) else nodes[0]

    def _alike(self, operands: Sequence[Any]) -> list[Node]:
        dtype = next(each.dtype for each in operands if isinstance(each, Node))
        return [each if isinstance(each, Node) else self.constant(each, dtype) for each in operands]
