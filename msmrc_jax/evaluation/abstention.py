"""How well a reader's score separates answerable questions from the rest."""

from collections.abc import Sequence

import numpy as np


def abstention_figures(scores: Sequence[float], answerable: Sequence[bool]) -> dict[str, float]:
    """AUROC, and the F1 of never abstaining, from 0 to 100. Empty unless both kinds occur."""
    values, truth = np.asarray(scores), np.asarray(answerable, bool)
    if truth.all() or not truth.any():
        return {}
    negatives = np.sort(values[~truth])
    # The share of pairs that are in the right order, with a tie as half.
    below = sum(np.searchsorted(negatives, values[truth], side) for side in ("left", "right"))
    return {
        "answerability_auroc": float(50 * np.mean(below) / len(negatives)),
        "always_answer_f1": float(200 * truth.sum() / (truth.sum() + len(truth))),
    }
