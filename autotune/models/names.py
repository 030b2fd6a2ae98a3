"""Short names for a model's workloads, which people can find in the model's file."""

from collections import Counter
from itertools import takewhile

from autotune.compiler.graph import ir
from autotune.compiler.workloads.workload import Workload
from autotune.models.network import Network

MAX_NAME = 40  # characters, so that an 80-column line has room for a layer's timings


def layer_names(network: Network) -> dict[Workload, str]:
    """Name each workload. Identical layers are one workload, which takes the first one's name."""
    labels = dict[Workload, str]()
    for let in (let for own in network.module.functions for let in ir.lets(own.body)):
        if let.var in network.workloads and let.var not in network.at_load:
            labels.setdefault(network.workloads[let.var], let.label)
    scope, seen, names = _common_scope([*labels.values()]), Counter[str](), {}
    for workload, label in labels.items():
        name = _shortened(label.removeprefix(scope).strip("/")) or workload.name
        name += "".join(f" {own.low}:{own.high}" for own in workload.symbols)
        seen[name] += 1
        names[workload] = f"{name} ({seen[name]})" if seen[name] > 1 else name
    return names


def _common_scope(labels: list[str]) -> str:
    """The prefix that all labels share, such as `model/`."""
    scopes = (label.split("/")[:-1] for label in labels if "/" in label)
    shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*scopes, strict=False))
    return "".join(f"{parts[0]}/" for parts in shared)


def _shortened(name: str) -> str:
    return name if len(name) <= MAX_NAME else "..." + name[3 - MAX_NAME :]
