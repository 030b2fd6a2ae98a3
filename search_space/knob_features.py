"""Features for the cost model where nothing is known of a config but its knobs' values."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from itertools import combinations, islice
from typing import Any

import numpy as np

MAX_PRODUCTS = 48  # pairs of knobs that become a feature

ABSENT: Any = object()  # the value of a knob that a config lacks
_NUMBERS = (int, float, numbers.Real, np.bool)  # the first two are the quickest to test


class KnobFeatures:
    def __init__(self, values: Mapping[Any, Sequence[Any]], *, derived: bool = True) -> None:
        """`values` are each knob's distinct ones.

        With `derived`, features also say how sizes factor, and give their products.
        """
        self._varied = {name: repr(name) for name, own in values.items() if len(own) > 1}
        sizes = {repr(name): own for name, own in values.items() if derived and _are_sizes(own)}
        # A power of two is its own factor, and a repeated feature would count twice in a distance.
        self._factored = [
            (name, f"{name}.twos", f"{name}.odd")
            for name, own in sizes.items()
            if not all(map(_is_power_of_two, own))
        ]
        pairs = islice(combinations(sizes, 2), MAX_PRODUCTS)
        self._pairs = [(one, other, f"{one}*{other}") for one, other in pairs]

    def __call__(self, config: Mapping[Any, Any]) -> dict[str, float]:
        """The features of any dict, so that trials of related problems can be described too."""
        found: dict[str, float] = {}
        for knob, name in self._varied.items():
            is_text, value = label(config.get(knob, ABSENT))
            if is_text:  # one-hot
                found[f"{name}={value}"] = 1.0
            else:
                found[name] = value
        for name, twos, odd in self._factored:
            if (value := found.get(name, 0)) >= 1 and value % 1 == 0:
                found[twos] = int(value) & -int(value)
                found[odd] = value / found[twos]
        for one, other, product in self._pairs:
            if one in found and other in found:
                found[product] = found[one] * found[other]
        return found


def label(value: Any) -> tuple[bool, Any]:
    """A sort key: whether the value is taken as text, and then its number or its text."""
    if isinstance(value, _NUMBERS) and abs(float(value)) < 1e15:
        return False, float(value)
    return True, "absent" if value is ABSENT else repr(value)


def _are_sizes(values: Sequence[Any]) -> bool:
    """Whether there are three or more, all positive numbers. Numbers come sorted, before text."""
    ends = map(label, (values[0], values[-1]))
    return len(values) > 2 and all(not is_text and value > 0 for is_text, value in ends)


def _is_power_of_two(value: Any) -> bool:
    return isinstance(value, int | float) and math.frexp(value)[0] == 0.5
