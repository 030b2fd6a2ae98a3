"""The default search: Optuna, neighbours and fresh samples propose, and XGBoost chooses."""

from autotune.search.model import predict_speeds
from autotune.search.proposer import Proposer
from autotune.search.strategy import Problem, Strategy
from autotune.search_space.knobs import Config

PROPOSALS = 4  # from Optuna for each batch; they cost milliseconds each
SAMPLES = 48
LEADERS = 4  # the best configs so far, whose neighbours are candidates
RANDOM_SHARE = 1 / 8  # of each batch, so that the model also meets what it dislikes
DESCENT_FROM = 0.75  # the share of the budget after which only the best one's neighbours are tried
FAILURE_PENALTY = 10  # Optuna learns nothing from a failure, so it is told this times the slowest


class GuidedSearch(Strategy):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.proposer = Proposer(self.space, problem.seed)

    def tell(self, config: Config, seconds: float | None) -> None:
        super().tell(config, seconds)
        slowest = max((cost for _, cost in self.told.values() if cost), default=1.0)
        self.proposer.tell(config, seconds or FAILURE_PENALTY * slowest)

    def propose(self, count: int, progress: float) -> list[Config]:
        starts = self.unmeasured(self.problem.starts)
        timed = sorted((t for t in self.told.values() if t[1]), key=lambda told: told[1] or 0.0)
        leaders = [config for config, _ in timed[:LEADERS]] or [self.space.default]
        neighbourhoods = [self.unmeasured(self.space.neighbours(config)) for config in leaders]
        if progress >= DESCENT_FROM and neighbourhoods[0]:
            return starts + self._one_step_each(leaders[0], self._ranked(neighbourhoods[0]))
        if not timed and not self.problem.history:  # nothing to rank by: look near, and look far
            near = self.rng.sample(neighbourhoods[0], len(neighbourhoods[0]))
            return starts + self._one_step_each(leaders[0], near)[: count // 2]

        pool = [config for near in neighbourhoods for config in near]
        pool += self.proposer.propose(PROPOSALS) + self.fresh(SAMPLES)
        guided = count - round(count * RANDOM_SHARE)
        return self.unmeasured(starts + self._ranked(self.unmeasured(pool)))[:guided]

    def _ranked(self, configs: list[Config]) -> list[Config]:
        if not configs or not (self.told or self.problem.history):
            return configs
        describe = self.problem.features
        own = [(describe(config), seconds) for config, seconds in self.told.values()]
        seed = self.rng.getrandbits(31)
        speeds = predict_speeds(own, self.problem.history, [*map(describe, configs)], seed)
        order = sorted(range(len(configs)), key=lambda place: -speeds[place])
        return [configs[place] for place in order]

    def _one_step_each(self, centre: Config, neighbours: list[Config]) -> list[Config]:
        """Coordinate descent: the first move along each knob, before a second along any."""
        moves: dict[frozenset[str], int] = {}
        turns = []
        for config in neighbours:
            knobs = frozenset(name for name in centre if config[name] != centre[name])
            moves[knobs] = moves.get(knobs, 0) + 1
            turns.append(moves[knobs])
        return [neighbours[place] for place in sorted(range(len(turns)), key=turns.__getitem__)]
