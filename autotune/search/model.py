"""The cost model: XGBoost and a Gaussian process, predicting where a config ranks among the trials.

Earlier runs train boosters of their own, once: the priors. Each prior's prediction is weighted by
how well it has predicted this problem's trials, so a misleading history soon counts for nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from statistics import NormalDist

import numpy as np

from autotune.search.boosting import Booster
from autotune.search.process import Floats, GaussianProcess, Points
from autotune.search.strategy import Features, Identity, Problem, Run
from autotune.search_space.knobs import Config, Value

Times = Sequence[float | None]

ROUNDS, PRIOR_ROUNDS = 24, 48
PRIOR_POWER = 2  # of the relative speed, so that a prior fits the fast configs most closely
OWN_PRIORS = 3  # the most alike runs get a model each, and the rest share one
PRIOR_TRIALS = 6  # the prior weights' regularisation, in trials
# These bound the cost of training.
MAX_HISTORY = 4000
MAX_SMOOTHED = 128  # trials for the Gaussian process: the fastest half of them, and the newest
PARAMETERS = {
    "max_depth": 4,
    "eta": 0.2,
    "subsample": 0.8,
    "colsample_bynode": 0.4,
    "lambda": 0.5,
    "max_bin": 64,
    "nthread": 1,  # idle threads would spin into the next timing
    "verbosity": 0,
}


def ranks(times: Times) -> Floats:
    """Ranks by speed, mapped to a normal distribution. Failures tie for last."""
    _, level, ties = np.unique(speeds(times), return_inverse=True, return_counts=True)
    middles = (np.cumsum(ties) - (ties - 1) / 2) / (len(times) + 1)
    return np.array([*map(NormalDist().inv_cdf, middles)])[level]


def speeds(times: Times) -> Floats:
    """Each speed as a fraction of the best. A failure's is 0."""
    best = min(filter(None, times), default=1.0)
    return np.array([best / seconds if seconds else 0.0 for seconds in times])


class Prior:
    """A booster trained once, on earlier runs."""

    def __init__(self, runs: Sequence[Run], limit: int, seed: int) -> None:
        rows = [features for run in runs for features, _ in run][:limit]
        labels = np.concatenate([speeds([t for _, t in run]) ** PRIOR_POWER for run in runs])
        self._names = _names_in(rows) or ["none"]
        table, labels = _table(rows, self._names), _standardized(labels[:limit])
        settings = {**PARAMETERS, "max_depth": 6, "seed": seed % 2**31}
        self._booster = Booster(settings, table, labels, PRIOR_ROUNDS)

    def scores(self, rows: Sequence[Features]) -> Floats:
        return self._booster.predict(_table(rows, self._names))


class CostModel:
    """A feature gets a column when a config first has it, and is missing in those that lack it."""

    def __init__(
        self,
        problem: Problem,
        identity: Callable[[Config], Identity],
        objective: Callable[[Times], Floats],
        trees: float,
    ) -> None:
        """`trees` is XGBoost's weight in each prediction."""
        self._features, self._identity = problem.features, identity
        self._objective, self._trees = objective, trees
        runs = [run for run in problem.history if any(seconds for _, seconds in run)]
        groups = [*filter(None, [*([run] for run in runs[:OWN_PRIORS]), runs[OWN_PRIORS:]])]
        self._priors = [Prior(g, MAX_HISTORY // len(groups), problem.seed) for g in groups]
        self._weights, self._offset = np.full(len(groups), 1 / max(len(groups), 1)), 0.0
        self._names, self._knob_names = ["none"], list[str]()  # XGBoost needs a column
        self._places: dict[Identity, int] = {}
        # A row for each config that was described: each prior's prediction, then the features.
        self._rows: Floats = np.zeros((0, len(groups) + 1), np.float32)
        self._levels: dict[int, Floats] = {}  # the values of each column that has several
        # The same configs' knobs, as a code for each value, and the columns that have several.
        self._knobs: Floats = np.zeros((0, 0), np.float32)
        self._codes: dict[Value, int] = {}
        self._varied: list[int] = []
        self._booster: Booster | None = None
        self._process = GaussianProcess(0)

    @property
    def is_trained(self) -> bool:
        return bool(self._priors or self._booster)

    def fit(
        self, told: Sequence[tuple[Config, float | None]], candidates: Sequence[Config], seed: int
    ) -> None:
        """Train on the trials. The candidates show which features vary, and over what range."""
        places = self._described([*(config for config, _ in told), *candidates])
        rows, knobs = self._rows[places], np.nan_to_num(self._knobs[places])
        self._varied = np.flatnonzero((knobs != knobs[:1]).any(axis=0)).tolist()
        for column in range(len(self._priors), rows.shape[1]):
            levels = np.union1d(self._levels.get(column, []), np.nan_to_num(rows[:, column]))
            if len(levels) > 1:
                self._levels[column] = levels
        self._process.reset(len(self._levels))
        if not any(seconds for _, seconds in told):
            return
        rows = rows[: len(told)]
        labels = _standardized(self._objective([seconds for _, seconds in told]))
        predictions = rows[:, : len(self._priors)]
        self._weights = _prior_weights(predictions, labels)
        self._offset = float(predictions.mean(axis=0) @ self._weights)
        residuals = labels - self._prior_scores(rows)
        self._booster = Booster({**PARAMETERS, "seed": seed}, rows, residuals, ROUNDS)
        order = [*np.argsort(-labels)[: MAX_SMOOTHED // 2], *reversed(range(len(rows)))]
        chosen = list(dict.fromkeys(order))[:MAX_SMOOTHED]
        self._process.fit(self._points([places[n] for n in chosen]), residuals[chosen])

    def scores(self, configs: Sequence[Config]) -> Floats:
        """The predicted score of each config. Higher is faster."""
        places = self._described(configs)
        return self._scores(self._rows[places], self._points(places))

    def promising(self, configs: Sequence[Config], optimism: float) -> Iterator[Config]:
        """Yield configs by their upper confidence bound: the score plus `optimism` deviations."""
        if configs:
            points = self._points(places := self._described(configs))
            scores = self._scores(self._rows[places], points)
            order = self._process.explore(points, scores, optimism)
            yield from map(configs.__getitem__, order)

    def _scores(self, rows: Floats, points: Points) -> Floats:
        stepped = self._booster.predict(rows) if self._booster else 0
        smooth = self._process.means(points)
        return np.asarray(
            self._prior_scores(rows) + self._trees * stepped + (1 - self._trees) * smooth
        )

    def _prior_scores(self, rows: Floats) -> Floats:
        return np.asarray(rows[:, : len(self._priors)] @ self._weights - self._offset)

    def _points(self, places: list[int]) -> Points:
        """Map each feature to its rank among the values that it takes, scaled from 0 to 1."""
        rows, scaled = np.nan_to_num(self._rows[places]), np.empty((len(places), len(self._levels)))
        for axis, (column, levels) in enumerate(self._levels.items()):
            steps = np.arange(len(levels)) / (len(levels) - 1)
            scaled[:, axis] = np.interp(rows[:, column], levels, steps)
        return Points(scaled, np.nan_to_num(self._knobs[places][:, self._varied]))

    def _described(self, configs: Sequence[Config]) -> list[int]:
        """The places of these configs' rows. Each config is described only once."""
        keys = list(map(self._identity, configs))
        pairs = zip(keys, configs, strict=True)
        if new := {key: config for key, config in pairs if key not in self._places}:
            self._places.update({key: place for place, key in enumerate(new, len(self._rows))})
            described = [*map(self._features, new.values())]
            self._names = list(dict.fromkeys([*self._names, *_names_in(described)]))
            predictions = [prior.scores(described)[:, None] for prior in self._priors]
            rows = np.hstack([*predictions, _table(described, self._names)])
            self._rows = _stacked(self._rows, rows)
            coded = [*map(self._coded, new.values())]
            self._knob_names = list(dict.fromkeys([*self._knob_names, *_names_in(coded)]))
            self._knobs = _stacked(self._knobs, _table(coded, self._knob_names))
        return [self._places[key] for key in keys]

    def _coded(self, config: Config) -> Features:
        """Codes start at 1, which leaves 0 for a knob that a config lacks."""
        codes = self._codes
        return {name: codes.setdefault(value, len(codes) + 1) for name, value in config.items()}


def _stacked(old: Floats, new: Floats) -> Floats:
    """The old rows, which lack the columns that were added since, and then the new rows."""
    added = (0, new.shape[1] - old.shape[1])
    return np.vstack([np.pad(old, ((0, 0), added), constant_values=np.nan), new])


def _names_in(rows: Sequence[Features]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(rows)))


def _table(rows: Sequence[Features], names: Sequence[str]) -> Floats:
    return np.array([[*map(row.get, names)] for row in rows], np.float32)


def _standardized(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() + 1e-9))


def _prior_weights(predictions: Floats, labels: Floats) -> Floats:
    """Fit the priors' predictions to the labels by ridge regression towards equal weights.

    Negative weights are clipped to zero.
    """
    predictions, count = predictions - predictions.mean(axis=0), predictions.shape[1]
    weights = np.linalg.solve(
        predictions.T @ predictions + PRIOR_TRIALS * np.eye(count),
        predictions.T @ labels + PRIOR_TRIALS / max(count, 1),
    )
    return np.asarray(np.maximum(weights, 0))
