"""Our calls of XGBoost's C API give what its Python package does."""

import numpy as np
import pytest
import xgboost

from autotune.search.boosting import Booster
from autotune.search.model import PARAMETERS


@pytest.mark.parametrize("count", [1, 50])
def test_predictions_equal_the_python_packages(count):
    rng = np.random.default_rng(0)
    rows, labels = rng.standard_normal((count + 20, 5)), rng.standard_normal(count)
    rows[rows > 1] = np.nan
    settings, known = PARAMETERS | {"seed": 3}, rows[:count, :4]
    theirs = xgboost.train(settings, xgboost.DMatrix(known, labels), 8)
    ours = Booster(settings, known, labels, 8)
    np.testing.assert_array_equal(ours.predict(rows), theirs.inplace_predict(rows[:, :4]))
    assert ours.predict(rows[:0]).shape == (0,)


def test_its_errors_are_raised():
    with pytest.raises(RuntimeError, match="max_depth"):
        Booster({"max_depth": -1}, np.ones((2, 2)), np.ones(2), 1)
