"""Seeded 95% percentile bootstrap intervals, resampling questions."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.metrics import Measurements, figures

RESAMPLES = 1000
_DRAWS_AT_ONCE = 2_000_000


def bootstrap(measurements: Measurements, *, seed: int = 0) -> dict[str, tuple[float, float]]:
    """The interval `(low, high)` of each official metric."""
    resampled = figures(_resampled_totals(measurements.statistics(), seed))
    return {name: _bounds(values) for name, values in resampled.items()}


def paired_bootstrap(
    a: Measurements, b: Measurements, *, seed: int = 0
) -> dict[str, tuple[float, float, float]]:
    """`(a minus b, low, high)` for each metric. Both must be on the same questions, in order."""
    if not np.array_equal(a.answerable, b.answerable):
        raise InputError("a paired interval needs both systems scored on the same questions")
    # Side by side, both systems' statistics get the same draws of questions.
    totals = _resampled_totals(np.hstack([a.statistics(), b.statistics()]), seed)
    resampled_a, resampled_b = map(figures, np.split(totals, 2))
    summary_a = a.summary()
    summary_b = b.summary()
    differences = {}
    for name in resampled_a:
        low, high = _bounds(resampled_a[name] - resampled_b[name])
        differences[name] = (summary_a[name] - summary_b[name], low, high)
    return differences


def mean_interval(values: ArrayLike, *, seed: int = 0) -> tuple[float, float, float]:
    """`(mean, low, high)` of the values that are not NaN; all NaN if there are none."""
    known = np.asarray(values, np.float64).ravel()
    known = known[~np.isnan(known)]
    if not known.size:
        return (np.nan, np.nan, np.nan)
    (totals,) = _resampled_totals(known[:, None], seed)
    low, high = _bounds(totals / known.size)
    return float(known.mean()), low, high


def _resampled_totals(
    statistics: Float[np.ndarray, "questions columns"], seed: int
) -> Float[np.ndarray, "columns resamples"]:
    """Each column's sum over questions drawn with replacement, in bounded memory."""
    count = len(statistics)
    if not count:
        return np.zeros((statistics.shape[1], RESAMPLES))
    rng = np.random.default_rng(seed)
    resamples_at_once = max(1, _DRAWS_AT_ONCE // count)
    totals = []
    for done in range(0, RESAMPLES, resamples_at_once):
        size = min(resamples_at_once, RESAMPLES - done)
        # Each resample's draws get their own range of numbers, so that one bincount serves all.
        draws = rng.integers(count, size=(size, count)) + count * np.arange(size)[:, None]
        times_drawn = np.bincount(draws.ravel(), minlength=size * count).reshape(size, count)
        totals.append(times_drawn @ statistics)
    return np.concatenate(totals).T


def _bounds(values: Float[np.ndarray, " resamples"]) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
