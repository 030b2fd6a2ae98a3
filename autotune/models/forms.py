"""Which form of a network the records are for: today's layers, or an earlier release's."""

from collections.abc import Iterable, Iterator

from autotune.applying.dispatch import Dispatch
from autotune.compiler.ir.extents import Sizes
from autotune.compiler.workloads.workload import Workload
from autotune.models.network import Network


def as_recorded(network: Network, dispatch: Dispatch) -> Network:
    """An earlier form, if some of its own layers have records and none of today's does."""
    for other in _rivals(network, dispatch):
        new, old = network.calls.keys() - other.calls, other.calls.keys() - network.calls
        if any(_are_tuned(old, dispatch)) and not any(_are_tuned(new, dispatch)):
            network = other
    return network


def untuned_share(network: Network, dispatch: Dispatch) -> float:
    layers = as_recorded(network, dispatch).calls
    return [*_are_tuned(layers, dispatch)].count(False) / max(len(layers), 1)


def tuned_sizes(network: Network, dispatch: Dispatch) -> list[Sizes]:
    """The sizes in its ranges at which a layer of any form has a record for that very shape."""
    has_ranges = any(layer.symbols for layer in network.calls)
    forms = [network, *_rivals(network, dispatch)] if has_ranges else []
    return [sizes for own in forms for each in own.calls for sizes in dispatch.tuned_sizes(each)]


def _rivals(network: Network, dispatch: Dispatch) -> list[Network]:
    """Each takes another reading of the model, which is spared if today's form is all tuned."""
    is_open = dispatch.has_records and not all(_are_tuned(network.calls, dispatch))
    return network.earlier_forms if is_open else []


def _are_tuned(layers: Iterable[Workload], dispatch: Dispatch) -> Iterator[bool]:
    return (dispatch.choose(each, sized=True).origin == "tuned" for each in layers)
