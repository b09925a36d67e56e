"""The difference between two systems, or two groups of runs, with its 95% interval.

The variances over questions and over seeds are added, and the interval is Student's t with
Satterthwaite's degrees of freedom. A bootstrap over a few seeds would give too narrow an interval.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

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


def _by_seed(group: Group, metric: str) -> Float[np.ndarray, "seeds samples"]:
    """Runs that share a seed are not independent, so they count once, as their mean."""
    return np.array([np.mean([run[metric] for run in group[seed]], 0) for seed in sorted(group)])


def _difference(
    first: Float[np.ndarray, "first_seeds samples"],
    second: Float[np.ndarray, "second_seeds samples"],
    are_seeds_paired: bool,
) -> Difference:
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
