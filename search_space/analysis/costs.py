"""Estimates of a stage's work, and of how often it is read."""

import math
from collections import Counter
from functools import lru_cache

from autotune.compiler.ir.definition import Definition, Read, Stage
from autotune.compiler.ir.expr import Expr, Op, nodes
from autotune.compiler.ir.primitives import PRIMITIVES
from autotune.compiler.ir.words import is_in_word

SCAN_STEPS = 6  # combinations and shuffles for each vector of a scan, roughly


def instructions(*exprs: Expr) -> float:
    names = (node.name for node in nodes(*exprs) if isinstance(node, Op) and not is_in_word(node))
    paid = (name for name in names if name not in ("word", "bits"))  # which only rename bytes
    return sum(PRIMITIVES[name].cost if name in PRIMITIVES else 1 for name in paid)


@lru_cache(maxsize=1024)
def cost(stage: Stage) -> float:
    """The estimated instructions for one point of a stage, without its loads."""
    exprs = stage.values
    if reducer := stage.reducer:
        twice = reducer.two_pass if reducer.wants_two_passes else None
        for each in (twice.first, twice.second) if twice else (reducer,):
            exprs += each.step.results if each.step else each.lift.results + each.combine.results
    steps = SCAN_STEPS * instructions(*stage.scan.reducer.combine.results) if stage.scan else 0
    return instructions(*exprs) + steps


def work(stage: Stage) -> float:
    return stage.points * (cost(stage) + len(stage.reads))


def distinct_reads(stage: Stage) -> list[Read]:
    """One read for each element that a point of the stage loads, whatever its fields."""
    return [*{read.place[:1] + read.place[2:]: read for read in stage.reads}.values()]


@lru_cache(maxsize=64)
def read_sites(definition: Definition) -> Counter[str]:
    """How many places in the definition read each input and stage."""
    return Counter(read.source.name for s in definition.stages for read in distinct_reads(s))


@lru_cache(maxsize=64)
def times_read(definition: Definition) -> dict[str, float]:
    """How often each element of each input and stage is read, on average."""
    times = {array.name: 0.0 for array in definition.arrays}
    for stage in definition.stages:
        for read in distinct_reads(stage):
            times[read.source.name] += stage.points / max(math.prod(read.source.shape), 1)
    return times


@lru_cache(maxsize=64)
def readers(definition: Definition) -> dict[str, list[Stage]]:
    found: dict[str, list[Stage]] = {array.name: [] for array in definition.arrays}
    for stage in definition.stages:
        for source in stage.sources:
            found[source].append(stage)
    return found
