"""What a database already knows that helps with a new task."""

from collections.abc import Mapping
from contextlib import suppress

from autotune.compiler.errors import InvalidValueError
from autotune.db.records import Key
from autotune.db.store import Store
from autotune.search.strategy import KNOBS_BREADTH, KNOBS_SAMPLES, Problem, Run
from autotune.search_space.knobs import Config, stage_of
from autotune.search_space.template import BUILT_IN, Template

# These bound the cost of reading and of training, however large the database grows.
CONSIDERED_TASKS = 1000  # the newest
HISTORY_TASKS = 16  # the nearest of them
HISTORY_TRIALS = 250  # the newest of each
NEAREST = 3  # tasks whose winners are measured first
# How far apart two tasks are for each of these that differs, in doublings of a size.
OTHER_OPERATOR, OTHER_TARGET, OTHER_CACHE = 2, 3, 1
# A config costs more to decide the more knobs it has, so a long pipeline gets fewer candidates.
KNOBS_PER_TRIAL, MIN_BREADTH, MAX_BREADTH = 96, 3, 16


def make_problem(store: Store, key: Key, template: Template, seed: int) -> Problem:
    """The search problem, with stored trials to learn from and stored winners to start from.

    They come from any shape, operator and machine that has the same template.
    """
    space = template.space
    own, tasks = template.features(space.default), store.summaries(template.name, CONSIDERED_TASKS)
    tasks.pop(key, None)
    nearest = sorted(tasks, key=lambda other: _distance(key, own, other, tasks[other]))
    # Winners under another template version, machine or cache state are measured afresh here.
    relatives = store.bests(workload=key.workload)
    relatives.sort(key=lambda best: best.key.target != key.target)
    winners = [*relatives[:NEAREST], *filter(None, map(store.best, nearest[:NEAREST]))]
    starts: list[Config] = []
    for best in winners:
        with suppress(InvalidValueError):  # another template's knob may share only a name with ours
            starts += filter(None, [space.refit(best.config)])
    # A prior would learn from another operator's stages what it cannot apply to these.
    stages = {*map(stage_of, own), ""}
    history: list[Run] = [
        [
            (
                {n: v for n, v in t.features.items() if stage_of(n) in stages},
                t.seconds and t.steady_seconds,
            )
            for t in store.trials(other, HISTORY_TRIALS)
            if t.features
        ]
        for other in nearest[:HISTORY_TASKS]
    ]
    if template.name != BUILT_IN:
        breadth, samples = KNOBS_BREADTH, KNOBS_SAMPLES
    else:
        breadth = min(max(KNOBS_PER_TRIAL // max(len(space.knobs), 1), MIN_BREADTH), MAX_BREADTH)
        samples = 0
    return Problem(space, template.features, seed, starts, history, breadth, samples)


def _distance(key: Key, own: Mapping[str, float], other: Key, theirs: Mapping[str, float]) -> float:
    names = (name for name in own if name.startswith("workload."))
    distance = sum(abs(own[name] - theirs.get(name, 0.0)) for name in names)
    if key.workload.partition("(")[0] != other.workload.partition("(")[0]:
        distance += OTHER_OPERATOR
    if key.target != other.target:
        distance += OTHER_TARGET
    if key.cache != other.cache:
        distance += OTHER_CACHE
    return distance
