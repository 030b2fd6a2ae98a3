"""Random search: the baseline that any other strategy has to beat."""

from autotune.search.strategy import Strategy
from autotune.search_space.knobs import Config


class RandomSearch(Strategy):
    def propose(self, count: int, progress: float) -> list[Config]:
        return self.fresh(count)
