"""95% intervals: of one system's figures, and of the difference between systems or groups of runs.

The first is a seeded percentile bootstrap over questions. For a difference, the variances over
questions and over seeds are added, and the interval is Student's t with Satterthwaite's degrees of
freedom. A bootstrap over a few seeds would give too narrow an interval.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.metrics import Measurements, figures

# One run's value of each metric. Sample 0 is all the questions; each later one leaves one out.
Jackknife = dict[str, Float[np.ndarray, " samples"]]
# A group's runs, by seed. All were scored on the same questions, in the same order.
Group = Mapping[int, Sequence[Jackknife]]


class Difference(NamedTuple):
    """One metric: each side's mean over seeds, and the first minus the second, with its bounds."""

    first: float
    second: float
    difference: float
    low: float
    high: float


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


def jackknife(measurements: Measurements, **scores: Float[np.ndarray, " questions"]) -> Jackknife:
    """Covers the official metrics, and the mean of each of `scores`."""
    statistics = measurements.statistics()
    totals = statistics.sum(axis=0)
    samples = figures(np.vstack([totals, totals - statistics]).T)
    for name, values in scores.items():
        samples[name] = np.append(values.mean(), (values.sum() - values) / (len(values) - 1))
    return samples


def system_differences(first: Measurements, second: Measurements) -> dict[str, Difference]:
    """Compares two systems question by question, as groups of one run."""
    if not np.array_equal(first.answerable, second.answerable):
        raise InputError("a paired interval needs both systems scored on the same questions")
    return group_differences({0: [jackknife(first)]}, {0: [jackknife(second)]})


def group_differences(first: Group, second: Group) -> dict[str, Difference]:
    """Compares each metric's mean over seeds, which are paired if both groups have the same."""
    are_seeds_paired = first.keys() == second.keys()
    return {
        metric: _difference(_by_seed(first, metric), _by_seed(second, metric), are_seeds_paired)
        for metric in first[min(first)][0]
    }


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


def _by_seed(group: Group, metric: str) -> Float[np.ndarray, "seeds samples"]:
    """Runs that share a seed are not independent, so they count once, as their mean."""
    return np.array([np.mean([run[metric] for run in group[seed]], 0) for seed in sorted(group)])


def _difference(
    first: Float[np.ndarray, "first_seeds samples"],
    second: Float[np.ndarray, "second_seeds samples"],
    are_seeds_paired: bool,
) -> Difference:
    from scipy.special import stdtrit  # Slow to import.

    gap, *left_out = (first.mean(axis=0) - second.mean(axis=0)).tolist()
    # Each is a variance with its degrees of freedom. The jackknife also suits BLEU, which is no
    # mean over questions. One seed has no variance that we could know.
    variances = [((len(left_out) - 1) * np.var(left_out), len(left_out) - 1)]
    by_seed = [first[:, 0] - second[:, 0]] if are_seeds_paired else [first[:, 0], second[:, 0]]
    for values in by_seed:
        if len(values) > 1:
            variances.append((values.var(ddof=1) / len(values), len(values) - 1))

    margin = 0.0
    if total := sum(variance for variance, _ in variances):
        freedom = 1 / sum((variance / total) ** 2 / degrees for variance, degrees in variances)
        margin = float(stdtrit(freedom, 0.975) * np.sqrt(total))
    first_mean, second_mean = (float(side[:, 0].mean()) for side in (first, second))
    return Difference(first_mean, second_mean, gap, gap - margin, gap + margin)
