"""What a pointer's logits and a passage's word scores say about a choice of words."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.text.words import runs

# A choice of this share of a passage's words needs a mean score of this much.
_WHOLE_PASSAGE = 0.8
_SURE = 0.6


def with_pointer(passage: PassageScores, weight: float) -> PassageScores:
    """Mixes the pointer's probability that a piece is in the answer into that piece's score."""
    pieces = passage.pieces
    if pieces is None or pieces.pointer is None:
        return passage
    mixed = (1 - weight) * pieces.scores + weight * in_span_probabilities(pieces.pointer)
    return dataclasses.replace(
        passage, word_scores=pieces.passage.word_means(mixed), pieces=pieces._replace(scores=mixed)
    )


def in_span_probabilities(logits: Float[np.ndarray, "pieces 2"]) -> Float[np.ndarray, " pieces"]:
    """A piece is in the span if that starts at or before it, and ends at or after it."""
    logits = logits.astype(np.float64)
    start_probabilities, end_probabilities = np.exp(logits - np.logaddexp.reduce(logits)).T
    return np.cumsum(start_probabilities) * np.cumsum(end_probabilities[::-1])[::-1]


def best_pointer_span(
    logits: Float[np.ndarray, "tokens 2"], max_length: int
) -> tuple[int, int, float]:
    """Returns `(first, stop, sum)` for the span with the highest sum of start and end logit.

    It has at most `max_length` tokens. Ties go to the earliest, then the shortest. The passage must
    not be empty.
    """
    start_logits, end_logits = logits.astype(np.float64).T
    width = min(max_length, len(end_logits))
    padded_ends = np.concatenate([end_logits, np.full(width - 1, -np.inf)])
    ends_by_start = np.lib.stride_tricks.sliding_window_view(padded_ends, width)
    first = int(np.argmax(start_logits + ends_by_start.max(axis=1)))
    last = first + int(ends_by_start[first].argmax())
    return first, last + 1, float(start_logits[first] + padded_ends[last])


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
