"""How well an answer's score tells whether there is one, and its confidence how good it is."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from msmrc_jax.answer import Answer
from msmrc_jax.evaluation.metrics import rouge_l

_BINS = 10


def abstention_figures(scores: Sequence[float], answerable: Sequence[bool]) -> dict[str, float]:
    """AUROC, and the F1 of never abstaining, from 0 to 100. Empty unless both kinds occur."""
    positives = np.compress(answerable, scores)
    negatives = np.compress(np.logical_not(answerable), scores)
    if not positives.size or not negatives.size:
        return {}
    from scipy.stats import mannwhitneyu  # Slow to import.

    ordered_pairs = mannwhitneyu(positives, negatives, method="asymptotic").statistic
    return {
        "answerability_auroc": float(100 * ordered_pairs / (len(positives) * len(negatives))),
        "always_answer_f1": 200 * len(positives) / (len(positives) + len(scores)),
    }


def overlaps(
    texts: Sequence[str | None], references: Sequence[Sequence[str]]
) -> Float[np.ndarray, " answers"]:
    """What confidence estimates: ROUGE-L from 0 to 1, which is 0 for an unanswerable question."""
    return np.nan_to_num(np.array(list(map(rouge_l, texts, references)), np.float64))


def ranked_overlaps(
    answers: Sequence[Answer], references: Sequence[Sequence[str]]
) -> tuple[Float[np.ndarray, " answered"], Float[np.ndarray, " answered"]]:
    """The confidence and the overlap of each answer that was given, most confident first."""
    confidences = np.array([answer.confidence for answer in answers])
    given = np.flatnonzero([answer.text is not None for answer in answers])
    ranked = given[np.argsort(-confidences[given], kind="stable")]
    return confidences[ranked], overlaps([answer.text for answer in answers], references)[ranked]


def confidence_figures(
    answers: Sequence[Answer], references: Sequence[Sequence[str]]
) -> dict[str, float]:
    """Two figures from 0 to 100, over the answers that were given. Empty with fewer than two.

    The gap is the overlap of the more confident half, less that of the other half. The error is
    the distance between mean confidence and mean overlap, over equal ranges of confidence.
    """
    confidences, real = ranked_overlaps(answers, references)
    if len(real) < 2:
        return {}
    half = len(real) // 2
    bins = np.minimum((confidences * _BINS).astype(int), _BINS - 1)
    errors = np.bincount(bins, weights=confidences - real)
    return {
        "confidence_gap": float(100 * (real[:half].mean() - real[half:].mean())),
        "calibration_error": float(100 * np.abs(errors).sum() / len(real)),
    }
