"""The cost model: XGBoost, predicting a config's speed as a share of its problem's best."""

from collections.abc import Sequence

import numpy as np
import xgboost

from autotune.search.strategy import Features, Run

ROUNDS = 48
HISTORY_WEIGHT = 64  # all earlier runs together count for as much as this many trials of our own
PARAMETERS = {
    "objective": "reg:squarederror",
    "max_depth": 4,
    "eta": 0.15,
    "subsample": 0.8,
    "colsample_bynode": 0.5,
    "nthread": 1,  # more would keep spinning into the next timing
    "verbosity": 0,
}


def predict_speeds(
    own: Run, history: Sequence[Run], candidates: Sequence[Features], seed: int
) -> list[float]:
    """Train on the trials so far, and score the candidates. Higher is faster."""
    names = list(candidates[0])

    def matrix(rows: Sequence[Features]) -> np.ndarray:
        return np.array([[row.get(name, np.nan) for name in names] for row in rows], np.float32)

    earlier = sum(map(len, history))
    rows = [features for run in (own, *history) for features, _ in run]
    speeds = [speed for run in (own, *history) for speed in _relative_speeds(run)]
    weights = [1.0] * len(own) + [min(1.0, HISTORY_WEIGHT / max(earlier, 1))] * earlier
    data = xgboost.DMatrix(matrix(rows), speeds, weight=weights, nthread=1)
    booster = xgboost.train({**PARAMETERS, "seed": seed}, data, ROUNDS)
    return [
        float(score) for score in booster.predict(xgboost.DMatrix(matrix(candidates), nthread=1))
    ]


def _relative_speeds(run: Run) -> list[float]:
    best = min((seconds for _, seconds in run if seconds), default=1.0)
    return [best / seconds if seconds else 0.0 for _, seconds in run]
