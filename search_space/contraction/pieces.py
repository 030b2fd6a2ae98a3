"""A stage's loops by kind and axis, for a template to cut, order and give roles to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from autotune.compiler.plan import Loop, Role
from autotune.compiler.schedule import StageEditor


class Pieces:
    """The kinds "copy", "repeat" and "lane", and those named after a GPU's axes, have roles."""

    def __init__(self, stage: StageEditor) -> None:
        self.stage = stage
        self._whole = {loop.name: loop for loop in stage.nest.loops}
        self._loops: dict[tuple[str, str], Loop] = {}

    def cut(self, axis: str, first: str, sizes: Mapping[str, int]) -> None:
        """Into a loop of the kind `first`, and one for each size above 1."""
        self._split(axis, self._whole[axis], first, {k: n for k, n in sizes.items() if n > 1})

    def block(
        self, axis: str, first: str, span: int, second: str, sizes: Mapping[str, int], each: int = 0
    ) -> None:
        """Into blocks of `span`, which the sizes need not divide. A "part" has `each` of those."""
        if each:
            self._split(axis, self._whole[axis], "part", {first: each, second: span})
        else:
            self._split(axis, self._whole[axis], first, {second: span})
        self._whole[axis] = self._loops[second, axis]
        self.cut(axis, second, sizes)

    def of(self, kind: str, axes: Iterable[str]) -> list[Loop]:
        return [self._loops[kind, axis] for axis in axes if (kind, axis) in self._loops]

    def arrange(self, *groups: Sequence[Loop]) -> None:
        """Put all loops in this order, and give them their roles."""
        self.stage.reorder(*(loop for group in groups for loop in group))
        for (kind, _), loop in self._loops.items():
            if kind in ("copy", "repeat"):
                self.stage.unroll(loop, in_order=kind == "repeat")
            elif kind == "lane":
                self.stage.vectorize(loop)
            elif kind in (Role.THREAD_X, Role.THREAD_Y, Role.MATRIX):
                self.stage.bind(loop, kind)

    def _split(self, axis: str, loop: Loop, first: str, sizes: Mapping[str, int]) -> None:
        kinds = [first, *sizes]
        names = [f"{axis}.{kind}" for kind in kinds]
        loops = self.stage.split(loop, *sizes.values(), names=names) if sizes else (loop,)
        self._loops |= {(kind, axis): own for kind, own in zip(kinds, loops, strict=True)}
