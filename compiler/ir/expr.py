"""Expressions, shared by definitions and the loop IR.

`==` compares structure, so values are compared with `equal`. Like `hash`, it visits a shared node
once for each path to it, so neither suits a stage's values. Where scalars and vectors meet in one
operation, the scalars are broadcast.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self, TypeVar

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import Atom, Extent, is_dynamic, symbolic, terms_of

SHORT = 2**30  # an index of smaller magnitude fits in 32 bits with room to spare

TIMES = "·"  # joins the factors of a product in an `Index`; no name has it
T = TypeVar("T")
_FACTOR = operator.itemgetter(1)


class Expr:
    """A value with a dtype and a number of lanes."""

    dtype: DType
    lanes: int

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    def with_children(self, children: tuple[Expr, ...]) -> Self:
        return self

    def __add__(self, other: Operand) -> Expr:
        return op("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        return op("sub", self, other)

    def __mul__(self, other: Operand) -> Expr:
        return op("mul", self, other)

    def __truediv__(self, other: Operand) -> Expr:
        return op("div", self, other)

    def __and__(self, other: Operand) -> Expr:
        return op("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return op("or", self, other)

    def __neg__(self) -> Expr:
        return op("neg", self)

    def __invert__(self) -> Expr:
        return op("not", self)

    def __lt__(self, other: Operand) -> Expr:
        return op("lt", self, other, dtype=DType.bool)

    def __le__(self, other: Operand) -> Expr:
        return op("le", self, other, dtype=DType.bool)

    def __gt__(self, other: Operand) -> Expr:
        return op("lt", other, self, dtype=DType.bool)

    def __ge__(self, other: Operand) -> Expr:
        return op("le", other, self, dtype=DType.bool)


Operand = Expr | float


@dataclass(frozen=True)
class Const(Expr):
    value: float
    dtype: DType
    lanes: int = 1


@dataclass(frozen=True)
class Var(Expr):
    name: str
    dtype: DType = DType.i64
    lanes: int = 1


@dataclass(frozen=True)
class Size(Expr):
    """A dynamic extent as a value in a definition. Lowering turns it into an `Index`."""

    extent: int
    dtype = DType.i64
    lanes = 1


@dataclass(frozen=True)
class Op(Expr):
    """A primitive operation; `codegen.operations` gives each name its meaning."""

    name: str
    args: tuple[Expr, ...]
    dtype: DType
    lanes: int = 1

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: tuple[Expr, ...]) -> Self:
        lanes = max(child.lanes for child in children)
        match self.name:
            case "any_lane" | "mask":
                lanes = 1
            case "pack":
                lanes = len(children)
            case "bits":
                lanes = lanes * children[0].dtype.size // self.dtype.size
        return type(self)(self.name, children, self.dtype, lanes)


@dataclass(frozen=True)
class Dot(Op):
    """The dot product `name` of the instruction table, on two words. A third operand is added."""


@dataclass(frozen=True)
class Index(Expr):
    """A linear form: a constant plus whole multiples of named i64 variables.

    In the loop IR, a name that starts with `$` is a dynamic extent. A term may be a product with
    such extents, as in `i·$n`, which is how an array with dynamic strides is addressed.
    """

    offset: int = 0
    terms: tuple[tuple[str, int], ...] = ()
    dtype = DType.i64
    lanes = 1

    @staticmethod
    def of(name: str) -> Index:
        return Index(0, ((name, 1),))

    @staticmethod
    def sized(extent: int) -> Index:
        """A constant or a dynamic extent."""
        return Index(1).times(extent)

    def times(self, extent: int) -> Index:
        """This form multiplied by a constant or a dynamic extent."""
        if not is_dynamic(extent):
            return self if type(extent) is int and extent == 1 else Index().plus(self, extent)
        result = Index()
        for monomial, count in terms_of(extent):
            for name, factor in (("", self.offset), *self.terms):
                parts = sorted(filter(None, [*name.split(TIMES), *map(name_of, monomial)]))
                result = result.plus(Index.of(TIMES.join(parts)) if parts else 1, factor * count)
        return result

    def plus(self, other: Index | int, times: int = 1) -> Index:
        """`self + other * times`."""
        if isinstance(other, int):
            return Index(self.offset + other * times, self.terms)
        if not other.terms:
            return self.plus(other.offset, times) if other.offset else self
        terms = dict(self.terms)
        for name, factor in other.terms:
            terms[name] = terms.get(name, 0) + factor * times
        return Index(
            self.offset + other.offset * times, tuple(sorted(filter(_FACTOR, terms.items())))
        )

    @property
    def variable(self) -> str | None:
        """The variable's name, if the form is one variable and nothing more."""
        alone = not self.offset and len(self.terms) == 1 and self.terms[0][1] == 1
        return self.terms[0][0] if alone else None

    def factor(self, name: str | None) -> int:
        return dict(self.terms).get(name or "", 0)

    def at(self, values: Mapping[str, Index]) -> Index:
        """This form with each variable replaced by its value."""
        if name := self.variable:
            return values[name]
        result = Index(self.offset)
        for name, factor in self.terms:
            result = result.plus(values[name], factor)
        return result


def name_of(atom: Atom) -> str:
    """The variable that holds a symbol or a quotient in the loop IR."""
    return f"${atom}"


def op(name: str, *operands: Operand, dtype: DType | None = None) -> Op:
    """An operation on operands of one dtype, which Python numbers take too."""
    (common,) = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    args = tuple(_as_expr(operand, common) for operand in operands)
    return Op(name, args, dtype or common).with_children(args)


def _as_expr(operand: Operand, dtype: DType) -> Expr:
    if isinstance(operand, int) and isinstance(extent := symbolic(operand), Extent):
        return cast(Size(extent), dtype)
    return operand if isinstance(operand, Expr) else Const(operand, dtype)


def cast(value: Expr, dtype: DType) -> Expr:
    """Convert as NumPy's `astype` does."""
    if value.dtype is dtype:
        return value
    if dtype is DType.bool:
        return op("ne", value, 0, dtype=DType.bool)
    widened = dtype.is_float and value.dtype is dtype.computed
    if widened and isinstance(value, Op) and value.name == "cast" and value.args[0].dtype is dtype:
        return value.args[0]
    return op("cast", value, dtype=dtype)


def where(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    choice = op("where", then, otherwise)
    return choice.with_children((condition, *choice.args))


def equal(left: Operand, right: Operand) -> Expr:
    return op("eq", left, right, dtype=DType.bool)


def is_nan(value: Expr) -> Expr:
    return op("ne", value, value, dtype=DType.bool)


def maximum(left: Operand, right: Operand) -> Expr:
    """The larger operand, or NaN if either is."""
    return op("maximum", left, right)


def minimum(left: Operand, right: Operand) -> Expr:
    """The smaller operand, or NaN if either is."""
    return op("minimum", left, right)


def inside(index: Expr, extent: int) -> Expr:
    """Whether `0 <= index < extent`. Here and in `nearest`, both must be smaller than `SHORT`."""
    return op("inside", index, extent, dtype=DType.bool)


def nearest(index: Expr, extent: int) -> Expr:
    """An in-bounds index for a padded read, whose value is used only where `inside` holds."""
    return op("nearest", index, extent)


def multiply_add(left: Operand, right: Operand, addend: Operand) -> Expr:
    """`left * right + addend` on floats, rounded once where the target can."""
    return op("multiply_add", left, right, addend)


def contracted(node: Expr) -> Expr:
    """Contract a float `a * b + c` into one `multiply_add`, and `dot(a, b) + c` into one `Dot`.

    A difference is not contracted, since `x * s - max(x * s)` must be zero at the maximum.
    """
    if isinstance(node, Op) and node.name == "add":
        for product, addend in (node.args[::-1], node.args):
            if node.dtype.is_float and is_sum_of_products(product) and not is_product(product):
                return contracted(contracted(addend + product.children[0]) + product.children[1])
            if isinstance(product, Dot) and len(product.args) == 2:
                return product.with_children((*product.args, addend))
            if isinstance(product, Op) and product.name == "mul" and node.dtype.is_float:
                return multiply_add(product.args[0], product.args[1], addend)
    return node


def nodes(*exprs: Expr, enters: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Every node once, parents first. With `enters`, only the children of the nodes it accepts."""
    waiting, seen = list(exprs[::-1]), set()
    while waiting:
        if id(node := waiting.pop()) not in seen:
            seen.add(id(node))
            yield node
            if not enters or enters(node):
                waiting += node.children[::-1]


def axes_in(value: Expr) -> frozenset[str]:
    return frozenset(name for n in nodes(value) if isinstance(n, Index) for name, _ in n.terms)


def is_product(value: Expr) -> bool:
    """Whether it multiplies its two children, in a way that a sum can absorb."""
    return isinstance(value, Dot) or (isinstance(value, Op) and value.name == "mul")


def is_sum_of_products(value: Expr) -> bool:
    """Whether it is one product, or several that are added from the left and not contracted."""
    while isinstance(value, Op) and value.name == "add" and is_product(value.args[1]):
        value = value.args[0]
    return is_product(value)


def leaves_first(*exprs: Expr, enters: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """As `nodes`, but each comes after its children."""
    waiting, seen = [(expr, False) for expr in exprs[::-1]], set()
    while waiting:
        node, ready = waiting.pop()
        if ready:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            waiting.append((node, True))
            if not enters or enters(node):
                waiting += [(child, False) for child in node.children[::-1]]


def rewrite(expr: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """Replace each outermost node for which `rule` gives a replacement."""
    return rewrite_all((expr,), rule)[0]


def rewrite_all(exprs: Sequence[Expr], rule: Callable[[Expr], Expr | None]) -> tuple[Expr, ...]:
    """`rewrite` for several expressions. Shared subexpressions stay shared in the results."""
    done: dict[int, Expr] = {}
    waiting = [(expr, False) for expr in exprs[::-1]]
    while waiting:
        node, ready = waiting.pop()
        if ready:
            done[id(node)] = renewed(node, tuple(done[id(child)] for child in node.children))
        elif id(node) not in done:
            done[id(node)] = (result := rule(node)) or node
            if result is None and node.children:
                waiting.append((node, True))
                waiting += [(child, False) for child in node.children[::-1]]
    return tuple(done[id(expr)] for expr in exprs)


def bottom_up(exprs: Sequence[Expr], rule: Callable[[Expr, tuple[T, ...]], T]) -> tuple[T, ...]:
    """Apply `rule` once to each node, and to what it gave for the node's children."""
    done: dict[int, T] = {}
    for node in leaves_first(*exprs):
        done[id(node)] = rule(node, tuple(done[id(child)] for child in node.children))
    return tuple(done[id(expr)] for expr in exprs)


def renewed(node: Expr, children: tuple[Expr, ...]) -> Expr:
    """`node` with these children. If they are unchanged, this is `node` itself and not a copy."""
    return node if all(map(operator.is_, children, node.children)) else node.with_children(children)


def substitute(exprs: Sequence[Expr], point: Mapping[str, Expr]) -> tuple[Expr, ...]:
    """The expressions with each variable of their indices replaced by its value."""

    def move(node: Expr) -> Expr | None:
        if not isinstance(node, Index):
            return None
        form, computed = Index(node.offset), []
        for name, factor in node.terms:
            if isinstance(value := point[name], Index):
                form = form.plus(value, factor)
            else:
                computed.append(value if factor == 1 else value * factor)
        summands = computed if computed and form == Index() else [*computed, form]
        return reduce(operator.add, summands)

    return rewrite_all(exprs, move)
