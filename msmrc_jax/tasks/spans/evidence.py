"""What a pointer's logits and a passage's word scores say about a choice of words."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.text.excerpts import FUNCTION_WORDS
from msmrc_jax.text.words import runs

# A choice of this share of a passage's words needs a mean score of this much.
_WHOLE_PASSAGE = 0.8
_SURE = 0.6
_LONG_SPAN = 128  # In pieces.


def with_pointer(passage: PassageScores, weight: float) -> PassageScores:
    """Mixes the pointer's probability that a piece is in the answer into that piece's score."""
    pieces = passage.pieces
    if pieces is None or pieces.pointer is None:
        return passage
    mixed = (1 - weight) * pieces.scores + weight * in_span_probabilities(pieces.pointer)
    return dataclasses.replace(
        passage, word_scores=pieces.passage.word_means(mixed), pieces=pieces._replace(scores=mixed)
    )


def in_span_probabilities(
    logits: Float[np.ndarray, "pieces 2"], max_length: int = _LONG_SPAN
) -> Float[np.ndarray, " pieces"]:
    """A piece is in the span if that starts at or before it, and ends at or after it.

    A span from one mention of an answer to another is no answer, so the shorter spans share the
    probability of those over `max_length`, unless the pointer is sure of a long one.
    """
    logits = logits.astype(np.float64)
    starts, ends = np.exp(logits - np.logaddexp.reduce(logits)).T
    any_span = np.cumsum(starts) @ ends
    band = np.ones(min(max_length, len(starts)))
    starting = starts * np.convolve(ends, band)[len(band) - 1 :]
    ending = ends * np.convolve(starts, band)[: len(ends)]
    if len(starts) <= max_length or starting.sum() <= any_span / 10:
        return np.cumsum(starts) * np.cumsum(ends[::-1])[::-1]
    return (np.cumsum(starting - ending) + ending).clip(0) * any_span / starting.sum()


def best_pointer_span(
    logits: Float[np.ndarray, "tokens 2"], max_length: int
) -> tuple[int, int, float]:
    """Returns `(first, stop, sum)` for the span with the highest sum of start and end logit.

    It has at most `max_length` tokens. Ties go to the earliest, then the shortest. The passage must
    not be empty.
    """
    start_logits, end_logits = logits.astype(np.float64).T
    if max_length >= len(logits):
        best_ends = np.maximum.accumulate(end_logits[::-1])[::-1]
    else:
        padded_ends = np.concatenate([end_logits, np.full(max_length - 1, -np.inf)])
        best_ends = np.lib.stride_tricks.sliding_window_view(padded_ends, max_length).max(axis=1)
    first = int(np.argmax(start_logits + best_ends))
    last = first + int(end_logits[first : first + max_length].argmax())
    return first, last + 1, float(start_logits[first] + end_logits[last])


def marked(passage: PassageScores, ranges: Sequence[tuple[int, int]]) -> Bool[np.ndarray, " words"]:
    mask = np.zeros(len(passage.words), bool)
    for first, stop in ranges:
        mask[first:stop] = True
    return mask


def expected_overlap(passage: PassageScores, ranges: Sequence[tuple[int, int]]) -> float:
    """The F1 of these words against the answer, with the word scores taken as probabilities.

    Another mention of the same words is no rival, and its scores count for them.
    """
    scores = passage.word_scores.copy()
    keys = passage.words.keys
    is_chosen = marked(passage, ranges)
    for first, stop in ranges:
        for other in (index for index, key in enumerate(keys) if key == keys[first]):
            mention = slice(other, other + stop - first)
            if keys[mention] == keys[first:stop] and not is_chosen[mention].any():
                scores[first:stop] = np.minimum(scores[first:stop] + scores[mention], 1)
                scores[mention] = 0
    chosen = scores[is_chosen]
    total = len(chosen) + scores.sum()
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
    weights = [0.5 if key in FUNCTION_WORDS else 1.0 for key in words.keys]
    best = int(np.where(can_lead, scores * weights, -np.inf).argmax())
    stands_out = scores > (scores[best] + np.median(scores[is_free])) / 2
    in_peak = is_free & stands_out & (words.sentences == words.sentences[best])
    in_peak[best] = True
    return next((first, stop) for first, stop in runs(in_peak) if first <= best < stop)
