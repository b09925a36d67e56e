"""How well answers' confidence ranks them, and how near it is to their real overlap."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from msmrc_jax.answer import Answer
from msmrc_jax.evaluation.metrics import rouge_l

_BINS = 10


def overlaps(
    texts: Sequence[str | None], references: Sequence[Sequence[str]]
) -> Float[np.ndarray, " answers"]:
    """What confidence estimates: ROUGE-L from 0 to 1, which is 0 for an unanswerable question."""
    return np.nan_to_num(np.array(list(map(rouge_l, texts, references)), np.float64))


def ranked_overlaps(
    answers: Sequence[Answer], references: Sequence[Sequence[str]]
) -> tuple[Float[np.ndarray, " answered"], Float[np.ndarray, " answered"]]:
    """The confidence and the overlap of each answer that was given, most confident first."""
    given = [index for index, answer in enumerate(answers) if answer.text is not None]
    given.sort(key=lambda index: -answers[index].confidence)
    texts = [answers[index].text for index in given]
    confidences = np.array([answers[index].confidence for index in given])
    return confidences, overlaps(texts, [references[index] for index in given])


def confidence_figures(
    answers: Sequence[Answer], references: Sequence[Sequence[str]]
) -> dict[str, float]:
    """Two figures from 0 to 100, over the answers that were given. Empty with fewer than two.

    `confidence_gap` is the overlap of the more confident half, less that of the other half.
    `calibration_error` is the distance between mean confidence and mean overlap, averaged over ten
    equal ranges of confidence by their numbers of answers.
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
