"""Telling whether parameters and buffers still have the values that were packed."""

from collections.abc import Sequence
from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from autotune.integrations.torch.tensors import is_dense

SAMPLES = 16  # elements of each weight


class Snapshot:
    """PyTorch counts the writes to a tensor, but not those of a fused optimiser, `.data` or NumPy.

    So optimisers are watched, and a few elements are compared, which shows an update of them all.
    """

    def __init__(self, weights: Sequence[Any]) -> None:
        self._counted = [place for place, own in enumerate(weights) if not own.is_inference()]
        self._samples = [*map(_sample, weights)]
        self._addresses = [own.data_ptr() for own in weights]
        self._state = self._now(weights)
        _watched().add(self)

    def forget_if_among(self, addresses: set[int]) -> None:
        if not addresses.isdisjoint(self._addresses):
            self._state = ()

    def matches(self, weights: Sequence[Any]) -> bool:
        return bool(self._now(weights) == self._state)

    def _now(self, weights: Sequence[Any]) -> Any:
        if [own.data_ptr() for own in weights] != self._addresses:
            return None
        versions = [weights[place]._version for place in self._counted]
        return versions, [own.tobytes() for own in self._samples]


@cache
def _watched() -> WeakSet[Snapshot]:
    snapshots = WeakSet[Snapshot]()

    def after_step(optimizer: Any, *_: Any) -> None:
        if live := [*snapshots]:
            parameters = (own for group in optimizer.param_groups for own in group["params"])
            addresses = {
                own.data_ptr() for own in parameters if own.grad is not None and is_dense(own)
            }
            for snapshot in live:
                snapshot.forget_if_among(addresses)

    register_optimizer_step_post_hook(torch.compiler.disable(after_step))
    return snapshots


def _sample(weight: Any) -> Any:
    """A view of some of its elements' bytes, which also keeps its address from being reused."""
    span = 1 + sum((n - 1) * step for n, step in zip(weight.shape, weight.stride(), strict=True))
    flat = weight.detach().as_strided([span], [1]).view(torch.uint8).numpy()
    return flat.view(f"V{weight.element_size()}")[:: span // SAMPLES | 1]
