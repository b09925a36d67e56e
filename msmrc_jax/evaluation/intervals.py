"""Seeded 95% percentile bootstrap intervals, resampling questions."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.metrics import Measurements, figures

RESAMPLES = 1000
_DRAWS_AT_ONCE = 2_000_000


def bootstrap(measurements: Measurements, *, seed: int = 0) -> dict[str, tuple[float, float]]:
    """(low, high) for each official metric."""
    resampled = figures(_resampled_totals(measurements.statistics(), seed))
    return {name: _bounds(values) for name, values in resampled.items()}


def paired_bootstrap(
    a: Measurements, b: Measurements, *, seed: int = 0
) -> dict[str, tuple[float, float, float]]:
    """(a minus b, low, high) for two systems on the same questions in the same order."""
    if not np.array_equal(a.answerable, b.answerable):
        raise InputError("a paired interval needs both systems scored on the same questions")
    totals = _resampled_totals(np.hstack([a.statistics(), b.statistics()]), seed)
    first, second = map(figures, np.split(totals, 2))
    of_a, of_b = a.summary(), b.summary()
    return {name: (of_a[name] - of_b[name], *_bounds(first[name] - second[name])) for name in first}


def mean_interval(values: ArrayLike, *, seed: int = 0) -> tuple[float, float, float]:
    """(mean, low, high) of the values that are not NaN; all NaN if there are none."""
    known = np.asarray(values, np.float64).ravel()
    known = known[~np.isnan(known)]
    if not known.size:
        return (np.nan, np.nan, np.nan)
    return (float(known.mean()), *_bounds(_resampled_totals(known[:, None], seed)[0] / known.size))


def _resampled_totals(statistics: NDArray[np.float64], seed: int) -> NDArray[np.float64]:
    """[columns, RESAMPLES] sums over rows drawn with replacement, in bounded memory."""
    count = len(statistics)
    if not count:
        return np.zeros((statistics.shape[1], RESAMPLES))
    random = np.random.default_rng(seed)
    step = max(1, _DRAWS_AT_ONCE // count)
    totals = []
    for done in range(0, RESAMPLES, step):
        size = min(step, RESAMPLES - done)
        draws = random.integers(count, size=(size, count)) + count * np.arange(size)[:, None]
        weights = np.bincount(draws.ravel(), minlength=size * count).reshape(size, count)
        totals.append(weights @ statistics)
    return np.concatenate(totals).T


def _bounds(values: NDArray[np.float64]) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
