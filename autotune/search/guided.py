"""The default search: mutation and crossover breed candidates, and the cost model chooses."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from threadpoolctl import ThreadpoolController

from autotune.search.model import CostModel, Times, ranks
from autotune.search.process import Floats
from autotune.search.strategy import Identity, Problem, Strategy
from autotune.search_space.knobs import Config

CARRIED = 32  # the best candidates that were not measured stay for the next batch
ATTEMPTS = 2  # mutations for each mutant that is wanted, since some are illegal or known


@dataclass(frozen=True)
class Method:
    """The search's hyperparameters. benchmarks/replay.py measures them, changing one at a time."""

    batch: int = 4
    elites: int = 4  # the best configs so far, which breed the candidates
    onward: float = 0.3  # the chance that a mutant is mutated again
    children: int = 1  # of each trial's candidates come from Optuna's crossover of the elites
    objective: Callable[[Times], Floats] = ranks
    trees: float = 0.5  # XGBoost's weight in a prediction; the Gaussian process has the rest
    optimism: float = 3.0  # standard deviations added to a prediction (upper confidence bound)
    # The rest apply only without samples. Among samples, optimism alone explores better.
    warm_up: int = 8  # trials before a cost model with no history is trusted
    random_share: float = 1 / 32  # of trials are random, so the model sees what it ranks low
    descent_from: float = 0.75  # the fraction of the budget after which only local search runs


class GuidedSearch(Strategy):
    def __init__(self, problem: Problem, method: Method | None = None) -> None:
        super().__init__(problem)
        method = method or Method()
        if problem.samples:
            method = replace(method, warm_up=0, random_share=0, descent_from=math.inf)
        self.method = method
        self.batch = method.batch
        self.model = CostModel(problem, self.identity, method.objective, method.trees)
        self._pools = ThreadpoolController()
        self._carried: list[Config] = []

    def ask(self, count: int, progress: float) -> list[Config]:
        with self._pools.limit(limits=1, user_api="blas"):  # idle threads would spin into a timing
            return super().ask(count, progress)

    def propose(self, count: int, progress: float) -> list[Config]:
        method, starts = self.method, self.unmeasured(self.problem.starts)
        timed = sorted((t for t in self.told.values() if t[1]), key=lambda told: told[1] or 0.0)
        elites = [config for config, _ in timed[: method.elites]]
        elites = elites or [*filter(None, [self.space.default]), *starts]
        is_warming = method.warm_up and (len(self.told) < method.warm_up or not timed)
        if is_warming and not self.problem.history:
            near = self._mutants(elites[:1], count // 2, 0)
            return starts + near + self._mutants(elites, count, method.onward)

        breadth = self.problem.breadth * count
        if progress >= method.descent_from:
            # Local search goes on from the best config that has unmeasured mutants.
            near = self._mutants(elites[:1], breadth, 0)
            if len(near) < count:
                near = self.unmeasured(near + self._mutants(elites[1:], breadth, 0))
            if len(near) >= count:
                return [*starts, *islice(self._ranked(near, 0), count)]
        children = self._children(elites, method.children * count)
        pool = children + self._mutants(elites, breadth - len(children), method.onward)
        pool += self._carried
        if self.problem.samples:
            pool += self.fresh(max(self.problem.samples, 2 * count))
        ranked = self._ranked(self.unmeasured(pool), method.optimism)
        self._carried = list(islice(ranked, max(CARRIED, count)))
        random = int(count * method.random_share + self.rng.random())  # that share, on average
        chosen = self.unmeasured(starts + self._carried)[: count - random]
        return chosen + self._mutants(elites, count - len(chosen), method.onward) + self._carried

    def predict(self, configs: Sequence[Config]) -> Sequence[float]:
        return self.model.scores(configs).tolist() if configs and self.model.is_trained else ()

    def _mutants(self, parents: Sequence[Config], count: int, onward: float) -> list[Config]:
        """Up to `count` unmeasured configs, from random walks that start at the parents.

        The parents come best first, and most walks start at the first.
        """
        found: dict[Identity, Config] = {}
        last, weights = None, [rank**-2 for rank in range(1, len(parents) + 1)]
        for _ in range(ATTEMPTS * count if parents else 0):
            if not last or self.rng.random() >= onward:
                last = self.rng.choices(parents, weights)[0]
            last = self.space.mutate(last, self.rng)
            if last and self.identity(last) not in self.told:
                found[self.identity(last)] = last
            if len(found) == count:
                break
        return list(found.values())

    def _children(self, elites: Sequence[Config], count: int) -> list[Config]:
        if not count or len(elites) < 2:
            return []
        from autotune.search.crossover import recombine  # Optuna loads only when it is used

        children = recombine(elites, count, self.rng.getrandbits(32))
        return self.unmeasured(filter(None, map(self.space.refit, self.unmeasured(children))))

    def _ranked(self, configs: list[Config], optimism: float) -> Iterator[Config]:
        """Train the cost model, and order configs by it. Ties come in a random order."""
        self.model.fit(list(self.told.values()), configs, self.rng.getrandbits(31))
        return self.model.promising(self.rng.sample(configs, len(configs)), optimism)


class ModelSearch(GuidedSearch):
    """XGBoost alone: it ranks mutants and samples, with no crossover, optimism or descent."""

    def __init__(self, problem: Problem) -> None:
        alone = Method(children=0, trees=1, optimism=0, descent_from=2)
        super().__init__(problem, alone)
