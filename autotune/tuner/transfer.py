"""What a database already knows that helps with a new task."""

from collections.abc import Mapping

from autotune.db.records import Key
from autotune.db.store import Store
from autotune.search.strategy import Problem
from autotune.search_space.templates import Template

HISTORY_TRIALS = 2000  # the newest; it bounds the cost of training
NEAREST = 3


def make_problem(store: Store, key: Key, template: Template, seed: int) -> Problem:
    """The search problem, with stored trials to learn from and stored winners to start from."""
    space = template.space
    runs = store.recent(HISTORY_TRIALS, target=key.target, cache=key.cache, template=key.template)
    runs.pop(key, None)
    own = template.features(space.default)
    nearest = sorted(runs, key=lambda other: _distance(own, runs[other][0].features))[:NEAREST]
    # Winners under another template version, machine or cache state are measured afresh here.
    relatives = store.bests(workload=key.workload)
    relatives.sort(key=lambda best: best.key.target != key.target)
    winners = [*relatives[:NEAREST], *filter(None, map(store.best, nearest))]
    starts = [config for best in winners if (config := space.refit(best.config))]
    history = [[(t.features, t.seconds and t.steady_seconds) for t in run] for run in runs.values()]
    return Problem(space, template.features, seed, starts, history)


def _distance(one: Mapping[str, float], other: Mapping[str, float]) -> float:
    names = (name for name in one if name.startswith("workload."))
    return sum(abs(one[name] - other.get(name, 0.0)) for name in names)
