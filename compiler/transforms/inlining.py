"""Inlining a stage into its consumers, and adding a cache stage."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property, partial

from autotune.compiler.ir.definition import Definition, Indices, Input, Read, Scan, Stage, make_axes
from autotune.compiler.ir.expr import Expr, Index, Op, cast, leaves_first, renewed, substitute
from autotune.compiler.ir.reducer import Values

Place = tuple[Stage, Indices]  # a stage, and a point of it in terms of a consumer's axes


def expanded(read: Read) -> Expr:
    """What a read of an elementwise stage stands for."""
    stage = read.source
    assert isinstance(stage, Stage) and not stage.reducer
    point = {axis.name: index for axis, index in zip(stage.axes, read.indices, strict=True)}
    return cast(substitute([stage.values[read.field]], point)[0], read.dtype)


def inlined(definition: Definition, names: Collection[str]) -> Definition:
    """The definition with these elementwise stages inlined into their consumers."""
    return inlined_where(definition, lambda stage: stage.name in names)


def inlined_where(definition: Definition, chosen: Callable[[Stage], bool]) -> Definition:
    """Inline the stages that are `chosen`. Each is asked about after its producers are inlined.

    Equal subexpressions become one node. The time is linear in the result's size, but for that of
    building the values that `chosen` looks at.
    """
    inlining = _Inlining()
    for stage in definition.stages:
        values = partial(inlining.values, stage)
        stays = stage.reducer or stage.scan or stage in definition.outputs
        if stays or not chosen(_Unbuilt(stage, values)):
            inlining.kept[stage.name] = replace(stage, values=values())
        else:
            inlining.inlined[stage.name] = stage
    return replace(definition, outputs=tuple(inlining.kept[s.name] for s in definition.outputs))


class _Unbuilt(Stage):
    """A stage whose values are built on demand. Along a chain, building all is quadratic."""

    _build: Callable[[], Values]

    def __init__(self, stage: Stage, build: Callable[[], Values]) -> None:
        vars(self).update(name=stage.name, axes=stage.axes, origin=stage.origin, _build=build)

    @cached_property
    def values(self) -> Values:
        return self._build()


class _Inlining:
    """Expands each stage once for each point at which it is read, from the consumer down."""

    def __init__(self) -> None:
        self.kept: dict[str, Stage] = {}
        self.inlined: dict[str, Stage] = {}
        self._expansions: dict[Place, Values] = {}
        self._nodes: dict[tuple[object, ...], Expr] = {}
        # A computed index has a variable, so that a point stays linear through a chain of slices.
        self._variables: dict[int, str] = {}
        self._computed: dict[str, Expr] = {}
        self._indices: dict[Index, Expr] = {}

    def values(self, stage: Stage) -> Values:
        place = stage, tuple(axis.index for axis in stage.axes)
        waiting = [self._expand(*place)]  # no recursion, as a chain can outgrow Python's stack
        while waiting:
            if (needed := next(waiting[-1], None)) is None:
                waiting.pop()
            elif needed not in self._expansions:
                waiting.append(self._expand(*needed))
        return self._expansions[place]

    def _expand(self, stage: Stage, point: Indices) -> Iterator[Place]:
        """Record the stage's values at a point. It first yields each place that they need."""
        forms = {axis.name: form for axis, form in zip(stage.axes, point, strict=True)}
        done: dict[int, Expr] = {}

        def form_of(index: Expr) -> Index:
            return index.at(forms) if isinstance(index, Index) else self._form(done[id(index)])

        for node in leaves_first(*stage.values):
            children = tuple(done[id(child)] for child in node.children)
            if isinstance(node, Index):
                new = self._index(node.at(forms))
            elif not isinstance(node, Read):
                new = renewed(node, children)
            elif source := self.inlined.get(node.source.name):
                yield (place := (source, tuple(map(form_of, node.indices))))
                new = cast(self._expansions[place][node.field], node.dtype)
            else:
                array = self.kept.get(node.source.name, node.source)
                new = Read(array, children, node.field, node.dtype)
            done[id(node)] = self._nodes.setdefault((label(new), *map(id, new.children)), new)
        self._expansions[stage, point] = tuple(done[id(value)] for value in stage.values)

    def _form(self, index: Expr) -> Index:
        if isinstance(index, Index):
            return index
        name = self._variables.setdefault(id(index), f"${len(self._variables)}")
        self._computed[name] = index
        return Index.of(name)

    def _index(self, form: Index) -> Expr:
        if form not in self._indices:
            point = {name: self._computed.get(name, Index.of(name)) for name, _ in form.terms}
            (self._indices[form],) = substitute([form], point)
        return self._indices[form]


class AsIfInlined:
    """Looks through reads of elementwise stages, no further into a pipeline than it has to."""

    def __init__(self, definition: Definition) -> None:
        stages = enumerate(definition.stages)
        self._order = {s.name: n for n, s in stages if not (s.reducer or s.scan)}
        self._known: dict[tuple[object, ...], tuple[Expr, Read]] = {}

    def opened(self, value: Expr, levels: int) -> Expr:
        """The value with no read of an elementwise stage in its top levels."""
        while self._rank(value) >= 0:
            value = self._expanded(value)
        if levels == 1:
            return value
        return renewed(value, tuple(self.opened(child, levels - 1) for child in value.children))

    def same(self, *pair: Expr) -> bool:
        """Whether two expressions have one structure. `==` would walk shared parts many times."""
        waiting, seen = [pair], set()
        while waiting:
            one, other = sorted(waiting.pop(), key=self._rank)
            if (id(one), id(other)) in seen:
                continue
            seen.add((id(one), id(other)))
            if isinstance(one, Read) and isinstance(other, Read) and one.place == other.place:
                continue
            if self._rank(other) >= 0:  # the later stage, which may read the earlier one
                waiting.append((one, self._expanded(other)))
            elif label(one) == label(other):
                waiting += zip(one.children, other.children, strict=True)
            else:
                return False
        return True

    def _rank(self, node: Expr) -> int:
        return self._order.get(node.source.name, -1) if isinstance(node, Read) else -1

    def _expanded(self, read: Expr) -> Expr:
        assert isinstance(read, Read)
        if read.place not in self._known:
            self._known[read.place] = expanded(read), read
        return self._known[read.place][0]


def label(node: Expr) -> object:
    """What tells a node from another with the same children."""
    if isinstance(node, Read):
        return node.source.name, node.field, node.dtype
    if isinstance(node, Scan):
        return node.name, id(node.reducer)
    if isinstance(node, Op):
        return node.name, node.dtype
    return node if isinstance(node, Index) else repr(node)  # 0.0 == -0.0, and NaN != NaN


def cached(
    definition: Definition, source: str, name: str, *, every_read: bool = False
) -> Definition:
    """The definition with a stage `name` that copies an input, or the states of a stage.

    Without `every_read`, reads of one fixed element or at computed indices still go to an input.
    """
    copies: list[Stage] = []

    def redirect(read: Read) -> Expr:
        direct = isinstance(read.source, Input) and not (every_read or read.is_plain)
        if read.source.name != source or direct:
            return read
        if not copies:
            axes = make_axes("i", read.source.shape)
            point, dtypes = tuple(axis.index for axis in axes), read.source.fields.values()
            fields = tuple(Read(read.source, point, *field) for field in enumerate(dtypes))
            copies.append(Stage(name, axes, fields))
        return replace(read, source=copies[0])

    return definition.edited(redirect)
