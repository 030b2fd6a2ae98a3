"""A Gaussian process, which predicts a function and its own uncertainty.

Trees give no uncertainty for unseen configs, so a search by trees alone stays on its first peak.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

# The hyperparameters' prior means, and the standard deviation of their logarithms.
TOTAL_WEIGHT, NOISE, PRIOR_DEVIATION = 2.5, 0.03, 1.2
STEPS, STEP_SIZE, LONGEST_STEP = 8, 0.25, 0.3  # of gradient ascent; each fit resumes the last
JITTER = 1e-3
# Between configs that differ in every knob, the covariance falls by exp(-this), whatever their
# features. Chosen on benchmarks.replay; learning one for each knob gained nothing.
MISMATCH = 0.5


@dataclass(frozen=True)
class Points:
    """A row for each config."""

    features: Floats  # in the unit cube
    knobs: Floats  # codes for the knobs' values, which are only equal or unequal

    def __len__(self) -> int:
        return len(self.features)


class GaussianProcess:
    """Its kernel is an RBF of the features, times a Hamming kernel of the knobs.

    It learns each length scale and the noise. The Hamming kernel keeps it unsure of a value that
    lies between two measured ones, since a block size of 64 may be much faster than 48 and 80.
    """

    def __init__(self, dimensions: int) -> None:
        self._log_prior = self._log_parameters = np.log([NOISE])
        self.reset(dimensions)

    def reset(self, dimensions: int) -> None:
        """Forget the points, but not the hyperparameters. New dimensions go after the old ones."""
        learned = self._log_parameters - self._log_prior
        learned = np.insert(learned, -1, np.zeros(dimensions + 1 - len(learned)))
        self._log_prior = np.log([*[TOTAL_WEIGHT / max(dimensions, 1)] * dimensions, NOISE])
        self._log_parameters = self._log_prior + learned
        self._points = Points(np.zeros((0, dimensions)), np.zeros((0, 0)))
        self._values: Floats = np.zeros(0)
        self._inverse: Floats = np.zeros((0, 0))

    def fit(self, points: Points, values: Floats) -> None:
        """Maximise the posterior. `values` should have mean zero and a deviation of about one."""
        self._points, self._values = points, values
        features, hamming = points.features, _hamming(points.knobs, points.knobs)
        for _ in range(STEPS):
            covariance = self._invert(hamming)
            alpha = self._inverse @ values
            misfit = np.outer(alpha, alpha) / self._variance - self._inverse
            pairs = misfit * covariance
            spreads = pairs.sum(axis=1) @ features**2 - (features * (pairs @ features)).sum(axis=0)
            slope = np.append(-spreads, np.trace(misfit) / 2) * np.exp(self._log_parameters)
            slope -= (self._log_parameters - self._log_prior) / PRIOR_DEVIATION**2
            self._log_parameters += np.clip(STEP_SIZE * slope, -LONGEST_STEP, LONGEST_STEP)
        self._invert(hamming)

    def means(self, points: Points) -> Floats:
        return self._covariance(points, self._points) @ (self._inverse @ self._values)

    def explore(self, points: Points, means: Floats, optimism: float) -> Iterator[int]:
        """Yield the points' indices, by their mean plus `optimism` standard deviations.

        A yielded point counts as measured, so that a batch does not fill up with similar points.
        """
        known = self._covariance(points, self._points)
        explained = known @ self._inverse
        unknown = 1 - (explained * known).sum(axis=1)
        means, learned = means.copy(), np.zeros((0, len(points)))
        for _ in range(len(points)):
            deviations = np.sqrt(self._variance * np.maximum(unknown, 0))
            yield (place := int(np.argmax(means + optimism * deviations)))
            chosen = Points(points.features[[place]], points.knobs[[place]])
            shared = self._covariance(points, chosen)[:, 0] - explained @ known[place]
            shared -= learned[:, place] @ learned
            update = shared / np.sqrt(max(unknown[place], 0) + self._noise)
            means[place], unknown, learned = (
                -np.inf,
                unknown - update**2,
                np.vstack([learned, update]),
            )

    @property
    def _noise(self) -> float:
        return float(np.exp(self._log_parameters[-1])) + JITTER

    @property
    def _variance(self) -> float:
        return float(self._values @ self._inverse @ self._values + 1) / (len(self._values) + 1)

    def _invert(self, hamming: Floats) -> Floats:
        covariance = self._rbf(self._points.features, self._points.features) * hamming
        self._inverse = np.linalg.inv(covariance + self._noise * np.eye(len(covariance)))
        return covariance

    def _covariance(self, these: Points, those: Points) -> Floats:
        return self._rbf(these.features, those.features) * _hamming(these.knobs, those.knobs)

    def _rbf(self, these: Floats, those: Floats) -> Floats:
        these, those = (points * np.exp(self._log_parameters[:-1] / 2) for points in (these, those))
        squares = (these**2).sum(axis=1)[:, None] + (those**2).sum(axis=1)
        return np.asarray(np.exp(2 * these @ those.T - squares))


def _hamming(these: Floats, those: Floats) -> Floats:
    if not those.size:
        return np.ones((len(these), len(those)))
    these, those = (np.ascontiguousarray(knobs.T) for knobs in (these, those))  # quicker to sum
    unequal = (these[:, :, None] != those[:, None, :]).sum(axis=0, dtype=np.uint16)
    return np.asarray(np.exp(np.linspace(0, -MISMATCH, len(these) + 1))[unequal])
