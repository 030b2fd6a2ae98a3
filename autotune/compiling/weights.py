"""Telling whether parameters and buffers still have the values that were packed."""

from collections.abc import Sequence
from typing import Any

import torch

SAMPLES = 16  # elements of each weight


class Snapshot:
    """PyTorch counts the writes to a tensor, but not those through `.data` or NumPy.

    So a few of its elements are compared too, which shows any update of the whole tensor.
    """

    def __init__(self, weights: Sequence[Any]) -> None:
        self._counted = [place for place, own in enumerate(weights) if not own.is_inference()]
        self._samples = [*map(_sample, weights)]
        self._addresses = [own.data_ptr() for own in weights]
        self._state = self._now(weights)

    def matches(self, weights: Sequence[Any]) -> bool:
        return bool(self._now(weights) == self._state)

    def _now(self, weights: Sequence[Any]) -> Any:
        if [own.data_ptr() for own in weights] != self._addresses:
            return None
        versions = [weights[place]._version for place in self._counted]
        return versions, [own.tobytes() for own in self._samples]


def _sample(weight: Any) -> Any:
    """A view of some of its elements' bytes, which also keeps its address from being reused."""
    span = 1 + sum((n - 1) * step for n, step in zip(weight.shape, weight.stride(), strict=True))
    flat = weight.detach().as_strided([span], [1]).view(torch.uint8).numpy()
    return flat.view(f"V{weight.element_size()}")[:: span // SAMPLES | 1]
