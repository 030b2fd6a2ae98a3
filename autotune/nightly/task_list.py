"""The workloads that a job wants tuned: from its list, models, modules and recorded misses."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from autotune.compiler.errors import Error, InvalidValueError
from autotune.compiler.workloads.buckets import bucketed, buckets, flattened, size_count
from autotune.compiler.workloads.signatures import matched
from autotune.compiler.workloads.workload import Workload, parse_workload
from autotune.db.nights import Layer
from autotune.models.names import layer_names
from autotune.models.network import Network, tunable
from autotune.modules import load_modules
from autotune.nightly.job import Job, ListedModel, faulty
from autotune.nightly.misses import Miss, read_misses

MAX_MISSES = 5000  # the most called; each takes a millisecond or two to read
MAX_MISSED_MODELS = 32  # the most called, with each set of shapes apart; each takes about a second


@dataclass
class WeightedTask:
    workload: Workload
    calls: Counter[str] = field(default_factory=Counter)  # by "cpu", "cuda", or "" for both
    sources: set[str] = field(default_factory=set)
    uses: list[tuple[str, Layer]] = field(default_factory=list)  # in models, by the same kinds
    model_bytes: int = 0  # the weights of the largest of those models

    def weight(self, target: str) -> float:
        if _kind(target) not in self.workload.operator.targets:
            return 0
        return self.calls[""] + self.calls[_kind(target)]

    def layers(self, target: str) -> list[Layer]:
        """One layer for each model that calls the workload on `target`, with the model's runs."""
        by_model: dict[str, Layer] = {}
        for layer in (layer for kind, layer in self.uses if kind in ("", _kind(target))):
            earlier = by_model[layer.model].runs if layer.model in by_model else 0
            by_model[layer.model] = replace(layer, runs=earlier + layer.runs)
        return [*by_model.values()]


@dataclass
class TaskList:
    tasks: dict[str, WeightedTask] = field(default_factory=dict)  # by key
    unreadable: dict[str, str] = field(default_factory=dict)  # why each bad miss was skipped
    _names: dict[object, str] = field(default_factory=dict)  # of models, by file and workloads

    def add(self, workload: Workload, weight: float, source: str, kind: str = "") -> None:
        """A range's buckets share its weight by how many sizes each has."""
        parts = buckets(workload)
        sizes = [size_count(part.signature) for part in parts]
        for part, size in zip(parts, sizes, strict=True):
            weighted = self.tasks.setdefault(part.key, WeightedTask(part))
            weighted.calls[kind] += weight * size / sum(sizes)  # type: ignore[assignment]
            weighted.sources.add(source)

    def add_model(
        self, file: Path, name: str, network: Network, runs: Mapping[str, float], source: str
    ) -> None:
        """`runs` are by the kind of target. A model that comes twice keeps its first name."""
        name = self._names.setdefault((file.resolve(), frozenset(network.calls.items())), name)
        for workload, own in layer_names(network).items():
            for kind, count in runs.items():
                layer = Layer(name, count, own, network.calls[workload], len(network.problems))
                self.add(workload, count * layer.calls, source, kind)
                (task := self.tasks[workload.key]).uses.append((kind, layer))
                task.model_bytes = max(task.model_bytes, network.weight_bytes)


def read_task_list(job: Job, path: Path) -> TaskList:
    """Collect a job's workloads.

    A fault in what the job itself names raises. A miss of an unknown operator is only noted.
    """
    task_list, faults, folder = TaskList(), [], path.absolute().parent
    listed: list[tuple[str, object, object]] = []
    for module in load_modules(job.modules):
        own = getattr(module, "WORKLOADS", ())
        if isinstance(own, dict):
            pairs = list(own.items())
        else:
            pairs = [(each, 1) for each in (own if isinstance(own, list | tuple) else [own])]
        listed += ((f"{module.__name__}.WORKLOADS", each, weight) for each, weight in pairs)
    listed += (
        (f"workloads[{n}]", each.workload, each.weight) for n, each in enumerate(job.workloads)
    )
    for place, text, weight in listed:
        try:
            if not (isinstance(weight, int | float) and 0 < weight <= 1e18):
                raise InvalidValueError(f"a weight is a number above 0, not {weight!r}.")
            workload = parse_workload(text)  # type: ignore[arg-type]
            if not any(_kind(target) in workload.operator.targets for target in job.targets):
                (only,) = workload.operator.targets
                raise InvalidValueError(f"{workload.name} needs {only!r} among the job's targets.")
            task_list.add(workload, weight, place.partition("[")[0])
        except Error as error:
            faults.append(f"{place}: {error}")
    for number, entry in enumerate(job.models):
        try:
            name = _model_name(entry, job.models, folder)
            network = tunable(entry.model, entry.shapes)
            task_list.add_model(entry.model, name, network, {"": entry.weight}, "models")
        except Error as error:
            faults.append(f"models[{number}]: {error}")
    if not (listed or job.models or job.misses):
        faults.append(
            "it has no workloads. Give workloads, models, misses, or modules with WORKLOADS."
        )
    if faults:
        raise faulty(path, faults)
    misses = read_misses(job.misses, folder)
    _add_missed_models(task_list, job, [miss for miss in misses if miss.model], folder)
    _add_misses(task_list, _counted(miss for miss in misses if not miss.model))
    return task_list


def _add_misses(task_list: TaskList, counted: Counter[tuple[str, str]]) -> None:
    """Several batch sizes in one bucket are tuned as that, and so is a size in a missed bucket."""
    groups: dict[Workload, list[tuple[Workload, str, int]]] = defaultdict(list)
    missed = []
    for (text, kind), calls in counted.most_common(MAX_MISSES):
        try:
            missed.append((parse_workload(text), kind, calls))
        except Error as error:
            task_list.unreadable[text] = str(error)
    ranges = defaultdict[object, list[Workload]](list)
    for workload in (own for own, _, _ in missed if own.symbols):
        ranges[workload.name, workload.arguments, workload.constants].append(workload)
    for workload, kind, calls in missed:
        bucket = None
        if not (workload.symbols or workload.key in task_list.tasks):
            alike = ranges[workload.name, workload.arguments, workload.constants]
            holders = (own for own in alike if matched(own.signature, workload.signature))
            bucket = next(holders, None) or bucketed(flattened(workload))
        groups[bucket or workload].append((workload, kind, calls))
    for bucket, members in groups.items():
        merges = bucket.key in task_list.tasks or len({each.key for each, _, _ in members}) > 1
        for workload, kind, calls in members:
            task_list.add(bucket if merges else workload, calls, "misses", kind)


def _add_missed_models(task_list: TaskList, job: Job, misses: list[Miss], folder: Path) -> None:
    """A layer's name does not define it, so its model is read, and tuned whole."""
    groups = defaultdict[tuple[str, str], list[Miss]](list)
    for miss in misses:
        groups[miss.model or "", json.dumps([miss.shapes, miss.measured], sort_keys=True)].append(
            miss
        )
    by_calls = sorted(groups.values(), key=lambda group: -sum(miss.calls for miss in group))
    entries = [(_entry_for(own[0], job, folder), own) for own in by_calls[:MAX_MISSED_MODELS]]
    namesakes = [*job.models, *(entry for entry, _ in entries)]
    for entry, group in entries:
        name = _model_name(entry, namesakes, folder)
        try:
            network = tunable(entry.model, entry.shapes, group[0].measured)
            runs = _runs(network, group)
        except Error as error:
            hint = "" if os.path.exists(entry.model) else " Put the file beside the job's."
            task_list.unreadable[name] = f"{error}{hint}"
            continue
        task_list.add_model(entry.model, name, network, runs, "misses")


def _model_name(entry: ListedModel, listed: Sequence[ListedModel], folder: Path) -> str:
    """A model's file name, with its folder and shapes where those tell it from another model."""
    namesakes = [each for each in listed if each.model.name == entry.model.name]
    name = entry.model.name
    if any(each.model != entry.model for each in namesakes):
        name = os.path.relpath(entry.model, folder)
    if any(each.shapes != entry.shapes for each in namesakes):
        name += "".join(f" {key}={shape}" for key, shape in entry.shapes.items())
    return name


def _entry_for(miss: Miss, job: Job, folder: Path) -> ListedModel:
    """The model of a miss.

    If the server's path does not exist here, take a file of that name that the job lists or has
    beside it.
    """
    path = Path(miss.model or "")
    listed = (each.model for each in job.models if each.model.name == path.name)
    found = next(filter(os.path.isfile, (path, *listed, folder / path.name)), path)
    return ListedModel.model_construct(model=found, shapes=dict(miss.shapes))


def _runs(network: Network, misses: list[Miss]) -> Mapping[str, float]:
    """Estimate a model's runs for each kind of target, from the calls of its most missed layer."""
    runs = defaultdict[str, float](float)
    for form in _forms(network):
        in_one_run = Counter[str]()
        for workload, calls in form.calls.items():
            in_one_run[str(workload.call)] += calls
        for (text, kind), calls in _counted(misses).items():
            if in_one_run[text]:
                runs[kind] = max(runs[kind], calls / in_one_run[text])
        if runs:
            return runs
    raise InvalidValueError("it has none of the missed layers, so the file has changed since.")


def _forms(network: Network) -> Iterator[Network]:
    """An earlier release may have written the misses."""
    yield network
    yield from network.earlier_forms


def _counted(misses: Iterable[Miss]) -> Counter[tuple[str, str]]:
    counted = Counter[tuple[str, str]]()
    for miss in misses:
        counted[miss.workload, _kind(miss.target)] += max(miss.calls, 1)
    return counted


def _kind(target: str) -> str:
    return "cpu" if target.strip().lower().startswith("cpu") else "cuda"
