"""Features for the cost model where nothing is known of a config but its knobs' values."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

MAX_PRODUCTS = 48  # pairs of knobs that become a feature

ABSENT: Any = object()  # the value of a knob that a config lacks


class KnobFeatures:
    def __init__(self, values: Mapping[Any, Sequence[Any]], *, derived: bool = True) -> None:
        """`values` are each knob's distinct ones.

        With `derived`, features also say how sizes factor, and give their products.
        """
        self._varied = [name for name, own in values.items() if len(own) > 1]
        self._sizes = [name for name, own in values.items() if derived and _are_sizes(own)]
        self._pairs = list(combinations(self._sizes, 2))[:MAX_PRODUCTS]

    def __call__(self, config: Mapping[Any, Any]) -> dict[str, float]:
        """The features of any dict, so that trials of related problems can be described too."""
        found: dict[str, float] = {}
        for name in self._varied:
            is_text, value = label(config.get(name, ABSENT))
            if is_text:  # one-hot
                found[f"{name!r}={value}"] = 1.0
            else:
                found[repr(name)] = value
        for name in self._sizes:
            if (value := found.get(repr(name), 0)) >= 1 and value % 1 == 0:
                twos = int(value) & -int(value)
                found[f"{name!r}.twos"], found[f"{name!r}.odd"] = twos, value / twos
        for one, other in self._pairs:
            if repr(one) in found and repr(other) in found:
                found[f"{one!r}*{other!r}"] = found[repr(one)] * found[repr(other)]
        return found


def label(value: Any) -> tuple[bool, Any]:
    """A sort key: whether the value is taken as text, and then its number or its text."""
    if isinstance(value, int | float | numbers.Real | np.bool) and abs(float(value)) < 1e15:
        return False, float(value)
    return True, "absent" if value is ABSENT else repr(value)


def _are_sizes(values: Sequence[Any]) -> bool:
    """Whether there are three or more, all positive numbers. Numbers come sorted, before text."""
    ends = map(label, (values[0], values[-1]))
    return len(values) > 2 and all(not is_text and value > 0 for is_text, value in ends)
