"""Seeded 95% percentile bootstrap intervals, resampling questions."""

from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from msmrc_jax.evaluation.metrics import Measurements, figures


def bootstrap(measurements: Measurements) -> dict[str, list[float]]:
    """The lower and upper bound of each official metric."""
    return _intervals(figures, measurements.statistics())


def mean_interval(values: ArrayLike) -> tuple[float, float, float]:
    """`(mean, low, high)` of the values that are not NaN; all NaN if there are none."""
    known = np.extract(~np.isnan(values), values)
    if not known.size:
        return (np.nan, np.nan, np.nan)
    low, high = _intervals(lambda totals: {"mean": totals[0] / known.size}, known[:, None])["mean"]
    return float(known.mean()), low, high


def _intervals(
    metrics: Callable[[np.ndarray], Mapping[str, np.ndarray]],
    statistics: Float[np.ndarray, "questions columns"],
) -> dict[str, list[float]]:
    """The interval of each figure that `metrics` computes from the sums of the columns."""
    count = len(statistics)
    observed = metrics(statistics.sum(axis=0))
    if count < 2:  # SciPy refuses these, and every resample would be the same.
        return {name: [float(value), float(value)] for name, value in observed.items()}
    import scipy.stats  # Slow to import.

    def resampled(draws: Int[np.ndarray, "resamples questions"], axis: int) -> np.ndarray:
        times_drawn = np.array([np.bincount(draw, minlength=count) for draw in draws])
        return np.array(list(metrics((times_drawn @ statistics).T).values()))

    result = scipy.stats.bootstrap(
        [np.arange(count)], resampled, n_resamples=1000, batch=20, method="percentile", rng=0
    )
    return dict(zip(observed, np.transpose(result.confidence_interval).tolist(), strict=True))
