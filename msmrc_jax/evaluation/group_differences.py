"""The difference between two groups of runs, with an interval over both seeds and questions.

Two things would change the difference if the experiment were repeated: other seeds and other
questions. Their variances are added, and the interval is Student's t with Satterthwaite's degrees
of freedom. A bootstrap over a few seeds would give too narrow an interval.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from msmrc_jax.evaluation import metrics
from msmrc_jax.evaluation.evaluating import QuestionScores

# The scores of a group's runs, by seed. All were evaluated on the same questions.
Group = Mapping[int, Sequence[QuestionScores]]


class Difference(NamedTuple):
    """One metric: each group's mean over seeds, and the first minus the second, with its bounds."""

    first: float
    second: float
    difference: float
    low: float
    high: float


class _Variance(NamedTuple):
    value: float
    degrees_of_freedom: int


def differences(first: Group, second: Group) -> dict[str, Difference]:
    """Each metric's difference and its 95% interval. It needs at least two questions.

    Questions are always paired. Seeds are paired if both groups have the same ones. A group with
    one seed adds no variance over seeds, since there is no way to know it.
    """
    first_figures = _figures_by_seed(first)
    second_figures = _figures_by_seed(second)
    are_seeds_paired = first.keys() == second.keys()
    return {
        name: _difference(first_figures[name], second_figures[name], are_seeds_paired)
        for name in first_figures
    }


def _difference(
    first: Float[np.ndarray, "first_seeds samples"],
    second: Float[np.ndarray, "second_seeds samples"],
    are_seeds_paired: bool,
) -> Difference:
    """Sample 0 is all the questions. Each later sample leaves one out."""
    by_sample = first.mean(axis=0) - second.mean(axis=0)
    difference = float(by_sample[0])
    # The jackknife, which also suits figures such as BLEU that are no mean over questions.
    question_count = len(by_sample) - 1
    variances = [_Variance((question_count - 1) * by_sample[1:].var(), question_count - 1)]
    seed_samples = [first[:, 0] - second[:, 0]] if are_seeds_paired else [first[:, 0], second[:, 0]]
    for values in seed_samples:
        if len(values) > 1:
            variances.append(_Variance(values.var(ddof=1) / len(values), len(values) - 1))
    margin = _margin(variances)
    return Difference(
        float(first[:, 0].mean()),
        float(second[:, 0].mean()),
        difference,
        difference - margin,
        difference + margin,
    )


def _margin(variances: list[_Variance]) -> float:
    """Half the width of a 95% interval, for a sum of independent variances."""
    total = sum(variance.value for variance in variances)
    if total == 0:
        return 0.0
    freedom = 1 / sum((value / total) ** 2 / degrees for value, degrees in variances)
    return float(stdtrit(freedom, 0.975) * np.sqrt(total))


def _figures_by_seed(group: Group) -> dict[str, Float[np.ndarray, "seeds samples"]]:
    """Runs that share a seed are not independent, so they count once, as their mean."""
    by_seed = [[_figures_by_sample(run) for run in group[seed]] for seed in sorted(group)]
    return {
        name: np.array([np.mean([run[name] for run in runs], axis=0) for runs in by_seed])
        for name in by_seed[0][0]
    }


def _figures_by_sample(scores: QuestionScores) -> dict[str, Float[np.ndarray, " samples"]]:
    """Each figure on all the questions, and then with each question left out in turn."""
    figures = metrics.figures(_totals_by_sample(scores.measurements.statistics()))
    for name, values in [("exact_match", scores.exact_match), ("f1", scores.f1)]:
        sums, counts = _totals_by_sample(
            np.column_stack([np.nan_to_num(values), ~np.isnan(values)])
        )
        figures[name] = sums / np.maximum(counts, 1)
    return figures


def _totals_by_sample(
    statistics: Float[np.ndarray, "questions columns"],
) -> Float[np.ndarray, "columns samples"]:
    totals = statistics.sum(axis=0)
    return np.vstack([totals, totals - statistics]).T
