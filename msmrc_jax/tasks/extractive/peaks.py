"""What word scores say about a choice of words, whichever composer made it."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.text.words import runs

# A choice of this share of a passage's words needs a mean score of this much.
_WHOLE_PASSAGE = 0.8
_SURE = 0.6


def marked(passage: PassageScores, ranges: Sequence[tuple[int, int]]) -> Bool[np.ndarray, " words"]:
    mask = np.zeros(len(passage.words), bool)
    for first, stop in ranges:
        mask[first:stop] = True
    return mask


def expected_overlap(passage: PassageScores, ranges: Sequence[tuple[int, int]]) -> float:
    """The F1 of these words against the answer, with the word scores taken as probabilities."""
    chosen = passage.word_scores[marked(passage, ranges)]
    total = len(chosen) + passage.word_scores.sum()
    return float(2 * chosen.sum() / total) if total else 0.0


def is_guess(passage: PassageScores, ranges: Sequence[tuple[int, int]]) -> bool:
    """Whether these words are about the whole passage, from a model that is sure of none."""
    if list(ranges) == [passage.best_span]:  # A pointer chose both ends, within a length limit.
        return False
    chosen = passage.word_scores[marked(passage, ranges)]
    return len(chosen) >= _WHOLE_PASSAGE * len(passage.words) and chosen.mean() < _SURE


def peak(passage: PassageScores, is_free: Bool[np.ndarray, " words"]) -> tuple[int, int] | None:
    """The best of the free words, with those around it in its sentence that stand out too."""
    words = passage.words
    can_lead = is_free & np.array([any(map(str.isalnum, key)) for key in words.keys])
    if not can_lead.any():
        return None
    scores = passage.word_scores
    best = int(np.where(can_lead, scores, -np.inf).argmax())
    stands_out = scores > (scores[best] + np.median(scores[is_free])) / 2
    in_peak = is_free & stands_out & (words.sentences == words.sentences[best])
    in_peak[best] = True
    return next((first, stop) for first, stop in runs(in_peak) if first <= best < stop)
