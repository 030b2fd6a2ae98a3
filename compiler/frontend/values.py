"""What a definition's Python code holds: traced values, and whole arrays of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from autotune.compiler.errors import InvalidTypeError, InvalidValueError, OutOfRangeError, lacking
from autotune.compiler.frontend import indexing, powers
from autotune.compiler.frontend.promotion import convert, dtype_of, literal, narrowed, operation
from autotune.compiler.ir.dtypes import MAX_ELEMENTS, MAX_RANK, ArrayType, broadcast_shapes
from autotune.compiler.ir.extents import Extent, UnknownExtentError, is_dynamic, is_one, least, most
from autotune.compiler.ir.formula import Form, Term, constant, make_axis

Operand = Any  # a Value, a Tensor, a number or a NumPy array
MAX_TABLE_BYTES = 4 << 20  # of a constant array, which LLVM reads as text


def _binary(op: str, *, swapped: bool = False) -> Callable[[Traced, Operand], Any]:
    rule = powers.power if op == "power" else partial(operation, op)
    return lambda one, other: elementwise(rule, *((other, one) if swapped else (one, other)))


def _unary(op: str) -> Callable[[Traced], Any]:
    return lambda one: elementwise(partial(operation, op), one)


class Traced:
    """Arithmetic on a traced object builds a formula. Its numbers are unknown until run time."""

    __array_priority__ = 100  # so that NumPy's scalars defer to our reflected operators

    def __init__(self, term: Term) -> None:
        self._term = term

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._term.dtype.numpy

    def astype(self, dtype: Any) -> Any:
        """As NumPy's, except that a float beyond an integer's range gives its nearer end."""
        wanted = dtype_of(dtype)

        def cast(term: Term) -> Term:
            held = convert(term, wanted)
            if wanted.is_narrow:
                return narrowed(term, wanted).hashed_as(Term("narrow", (held,), wanted))
            return Term("convert", (held,), wanted) if held.weak else held

        return elementwise(cast, self)

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", swapped=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", swapped=True)
    __pow__, __rpow__ = _binary("power"), _binary("power", swapped=True)
    __and__, __rand__ = _binary("and"), _binary("and", swapped=True)
    __or__, __ror__ = _binary("or"), _binary("or", swapped=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swapped=True)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", swapped=True)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", swapped=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", swapped=True)
    __le__, __ge__ = _binary("le"), _binary("le", swapped=True)
    __eq__, __ne__ = _binary("eq"), _binary("ne")
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("not")
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(lacking(f"a {type(self).__name__.lower()}", name, dir(type(self))))

    def __setitem__(self, *_: object) -> NoReturn:
        raise InvalidTypeError(
            "a tensor is never written to. Make another with te.where, te.compute or te.scatter."
        )

    def __pos__(self) -> Traced:
        return self

    def __bool__(self) -> NoReturn:
        raise InvalidTypeError(
            "a traced value is neither true nor false until the kernel runs, so Python's if, and, "
            "or, not, max and min cannot use it. Write te.where(c, a, b), &, |, ~ or te.maximum."
        )

    def __float__(self, *_: object, **__: object) -> NoReturn:
        raise InvalidTypeError(
            "a traced value has no number until the kernel runs. Use te.exp and the like in place "
            "of math's or NumPy's functions, astype() in place of float() or int(), and "
            "te.asarray(table)[i] to index a NumPy array."
        )

    __int__ = __index__ = __array__ = __float__


class Value(Traced):
    """One element, which may depend on the axes of the computes and reductions around it."""

    def __repr__(self) -> str:
        return f"<te.Value {self._term.dtype.name}>"


Extent.as_value = lambda extent: Value(literal(extent))


class Tensor(Traced):
    """An argument, or what `compute` gives. Arithmetic on whole tensors broadcasts."""

    # matmul.py is written with tensors, so it adds these itself. methods.py adds NumPy's methods.
    __matmul__: Callable[..., Any]
    __rmatmul__: Callable[..., Any]

    def __repr__(self) -> str:
        return f"<te.Tensor {self._term.dtype.name}{list(self.shape)}>"

    @property
    def shape(self) -> tuple[int, ...]:
        return self._term.shape

    @property
    def type(self) -> ArrayType:
        return ArrayType(self._term.dtype, self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return compute(self.shape[::-1], lambda *point: self[point[::-1]])

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[place] for place in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """An element; or, with slices, `None`, `...` or too few indices, a tensor."""
        key = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, list) or getattr(part, "ndim", 0) for part in key):
            return _gathered(self, key)
        shape, pick = indexing.view(self.shape, key)

        def element(*point: Value) -> Value:
            return Value(indexing.read(self._term, [*map(term_of, pick(point))]))

        return compute(shape, element) if shape else element()

    def get(self, *indices: Operand, fill: Operand = 0) -> Value:
        """An element, or `fill` where an index lies outside its axis."""
        given = indices[0] if len(indices) == 1 and isinstance(indices[0], tuple) else indices
        return Value(indexing.fetch(self._term, [*map(term_of, given)], term_of(fill)))


def compute(
    shape: Sequence[int] | int, element: Callable[..., Any], name: str | None = None
) -> Any:
    """The tensor whose element at `i, j, ...` is `element(i, j, ...)`; several, for a tuple."""
    extents = [extent_of(n) for n in (shape if isinstance(shape, Sequence) else [shape])]
    if math.prod(most(extent) or 1 for extent in extents) > MAX_ELEMENTS:
        raise InvalidValueError(f"the shape {extents} is larger than any memory (2^56 elements).")
    if len(extents) > MAX_RANK:
        raise InvalidValueError(f"an array has at most {MAX_RANK} axes, not {len(extents)}.")
    if name is not None and not str(name).isidentifier():
        raise InvalidValueError(f"a stage's name is like a variable's, not {name!r}.")
    axes = [make_axis(extent, "compute") for extent in extents]
    found = element(*map(Value, axes))

    def tensor(value: Operand) -> Tensor:
        body = term_of(value)
        if stray := body.axes.difference(axes):
            refuse_stray(min(stray, key=lambda axis: axis.serial))
        return Tensor(Term("compute", (body, *axes), body.dtype, weak=body.weak, name=name))

    return tuple(map(tensor, found)) if isinstance(found, tuple | list) else tensor(found)


def asarray(values: Any, dtype: Any = None) -> Any:
    """A constant array as a tensor. Its elements become part of the kernel, and of its hash."""
    if isinstance(values, Traced):
        own = values if isinstance(values, Tensor) else compute((), lambda: values)
        return own if dtype is None else own.astype(dtype)
    array = np.asarray(values, dtype and dtype_of(dtype).numpy)
    own_type = ArrayType.of(array)
    if array.nbytes > MAX_TABLE_BYTES:
        raise InvalidValueError(
            f"a constant array has at most {MAX_TABLE_BYTES >> 20} MiB, unlike {own_type}. Pass it "
            "as an argument, which may be const."
        )
    if not array.size:
        return compute(array.shape, lambda *_: Value(constant(0, own_type.dtype)))
    data = array.astype(own_type.dtype.numpy).tobytes()
    return Tensor(Term("input", (), own_type.dtype, (data, array.shape), name="table"))


def _gathered(x: Tensor, key: tuple[Any, ...]) -> Any:
    """NumPy's advanced indexing. The indices' axes stay in place only if they are neighbours."""
    parts = indexing.spelled_out(x.shape, key)
    extents = iter(x.shape)
    parts = [part if part is None else _as_indices(part, next(extents)) for part in parts]
    places = [n for n, part in enumerate(parts) if not isinstance(part, slice | None)]
    shapes = [getattr(parts[place], "shape", ()) for place in places]
    try:
        middle = broadcast_shapes(*shapes)
    except ValueError:
        raise OutOfRangeError(
            f"indices of the shapes {shapes} do not broadcast together."
        ) from None
    given = [n for n, part in enumerate(key) if not (part is ... or isinstance(part, slice | None))]
    first = places[0] if given[-1] - given[0] == len(given) - 1 else 0
    rest, _ = indexing.view(x.shape, tuple(0 if n in places else p for n, p in enumerate(parts)))

    def element(*point: Value) -> Value:
        inner, others = point[first : first + len(middle)], point[first + len(middle) :]
        _, pick = indexing.view(x.shape, tuple(broadcast_element(part, inner) for part in parts))
        return Value(indexing.read(x._term, [*map(term_of, pick((*point[:first], *others)))]))

    return compute((*rest[:first], *middle, *rest[first:]), element)


def _as_indices(part: Any, extent: int) -> Any:
    """A constant index may count from the end."""
    if isinstance(part, list | np.ndarray):
        array = np.asarray(part, None if len(part) else np.int64)
        if array.dtype == bool and array.shape == (extent,):
            array = np.flatnonzero(array)
        if array.dtype.kind in "iu" and not is_dynamic(extent):
            for index in array[(array < -extent) | (array >= extent)][:1]:
                raise OutOfRangeError(f"the index {index} is beyond its axis of {extent} elements.")
        part = asarray(array)
        if array.dtype.kind == "i" and array.min(initial=0) < 0:
            part = compute(array.shape, lambda *at: _from_the_front(asarray(array)[at], extent))
    if isinstance(part, Tensor) and part.dtype == bool:
        raise InvalidTypeError("a mask would give a shape that depends on the data. Use te.where.")
    return part


def _from_the_front(index: Any, extent: int) -> Any:
    return index.astype("i64") + (index < 0).astype("i64") * extent


def refuse_stray(axis: Term) -> NoReturn:
    if axis.name == "compute":
        raise InvalidValueError(
            "a tensor cannot depend on an index of the te.compute around it. Give it an axis for "
            "that index, and index each of its axes."
        )
    raise InvalidValueError(
        f"a reduce axis of extent {axis.detail} is used outside its reduction. Name it in the "
        "axis= of a te.sum, te.max or the like around every use."
    )


def elementwise(rule: Callable[..., Term], *operands: Operand) -> Any:
    """`rule` on the operands' terms; on each element, if any is a tensor."""
    operands = tuple(asarray(each) if isinstance(each, np.ndarray) else each for each in operands)
    shapes = [each.shape for each in operands if isinstance(each, Tensor) and each.shape]
    if not shapes:
        return Value(rule(*map(term_of, operands)))
    shape = broadcast_shapes(*shapes)

    def element(*point: Value) -> Any:
        return elementwise(rule, *(broadcast_element(each, point) for each in operands))

    return compute(shape, element)


def hashed_as(found: Any, released: Any) -> Any:
    """`Term.hashed_as`, for a value or a tensor."""
    if type(found) is not type(released):  # a tensor of no axes gives a value
        return Value(term_of(found).hashed_as(term_of(released)))
    return type(found)(found._term.hashed_as(released._term))


def differentiated_as(new: Any, function: Callable[..., Any] | None, *operands: Operand) -> Any:
    """Give a value or a tensor that has just been made its `Form`, of the operands' elements."""
    term, point = new._term, list[Value]()
    if isinstance(new, Tensor):
        term, point = term.args[0], [*map(Value, term.binds)]
    own = (asarray(each) if isinstance(each, np.ndarray) else each for each in operands)
    term.for_gradients = Form(function, tuple(term_of(broadcast_element(x, point)) for x in own))
    return new


def as_shift(new: Any) -> Any:
    """Mark what has just been made as a shift that changes no result, so that gradients skip it."""
    return differentiated_as(new, None)


def frozen(value: Value) -> Value:
    """A copy that gradients take for a constant."""
    return Value(replace(value._term, for_gradients=Form()))


def broadcast_element(operand: Operand, point: Sequence[Value]) -> Operand:
    """What an operand gives to a point of a shape that it broadcasts to."""
    if not isinstance(operand, Tensor):
        return operand
    pairs = zip(point[len(point) - operand.ndim :], operand.shape, strict=True)
    return operand[tuple(0 if is_one(extent) else index for index, extent in pairs)]


def term_of(operand: Operand) -> Term:
    """The term of one element."""
    if isinstance(operand, Tensor):
        if operand.shape:
            raise InvalidTypeError(f"one element is needed here, not {operand}. Index every axis.")
        return indexing.read(operand._term, [])
    return operand._term if isinstance(operand, Value) else literal(operand)


def output_term(result: object) -> Term:
    """What an operator returns, as a compute of its own."""
    if not isinstance(result, Traced):
        raise InvalidTypeError(f"an operator returns a tensor, or a tuple of them, not {result!r}.")
    if isinstance(result, Tensor) and result.shape:
        whole: Tensor = result if result._term.op == "compute" else result[...]
    else:
        whole = compute((), lambda: result)
    return whole._term


def extent_of(extent: Any) -> int:
    if isinstance(extent, Extent):
        if least(extent) < 1:
            raise UnknownExtentError.of(extent - 1, f"{extent} must be 1 or more", needs_sign=True)
        return extent
    if isinstance(extent, Traced):
        raise InvalidTypeError("a shape cannot depend on the data. Pass the size as an argument.")
    if isinstance(extent, float) or operator.index(extent) < 0:
        raise InvalidValueError(f"an extent is a whole number of 0 or more, not {extent!r}.")
    return operator.index(extent)
