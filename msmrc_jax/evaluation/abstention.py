"""How well a reader's score separates answerable questions from the rest."""

from collections.abc import Sequence

import numpy as np


def abstention_figures(scores: Sequence[float], answerable: Sequence[bool]) -> dict[str, float]:
    """AUROC, and the F1 of never abstaining, from 0 to 100. Empty unless both kinds occur."""
    values = np.asarray(scores)
    truth = np.asarray(answerable, bool)
    if truth.all() or not truth.any():
        return {}
    positives = values[truth]
    negatives = np.sort(values[~truth])
    # AUROC is the share of (positive, negative) pairs that are in order, with a tie as half.
    lower = np.searchsorted(negatives, positives, "left")
    lower_or_tied = np.searchsorted(negatives, positives, "right")
    return {
        "answerability_auroc": float(50 * np.mean(lower + lower_or_tied) / len(negatives)),
        "always_answer_f1": 200 * len(positives) / (len(positives) + len(truth)),
    }
