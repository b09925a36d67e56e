"""What a pointer's start and end logits say: the best span, and whether there is any."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.scores import PassageScores


class Pointed(NamedTuple):
    """The best span's range of pieces, and how far its logit lies above that of no answer."""

    first: int
    stop: int
    margin: float


def point(
    logits: Float[np.ndarray, "pieces 2"],
    features: Features,
    index: int,
    outputs: list[Row],
    max_length: int,
) -> Pointed:
    """Reads the pointer's `logits` for passage `index`."""
    start_logits, end_logits = logits.astype(np.float64).T
    first, stop, span_logit = best_pointer_span(start_logits, end_logits, max_length)
    # A row's first token stands for "no answer in this window".
    rows = [outputs[window.row] for window in features.windows[index]]
    no_answer_logit = min(row["pointer"][0].sum() for row in rows)
    return Pointed(first, stop, float(span_logit - no_answer_logit))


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
    start_logits: Float[np.ndarray, " tokens"],
    end_logits: Float[np.ndarray, " tokens"],
    max_length: int,
) -> tuple[int, int, float]:
    """Returns `(first, stop, sum)` for the span with the highest sum of start and end logit.

    It has at most `max_length` tokens. Ties go to the earliest, then the shortest. The passage must
    not be empty.
    """
    width = min(max_length, len(end_logits))
    padded_ends = np.concatenate([end_logits, np.full(width - 1, -np.inf)])
    ends_by_start = np.lib.stride_tricks.sliding_window_view(padded_ends, width)
    first = int(np.argmax(start_logits + ends_by_start.max(axis=1)))
    last = first + int(ends_by_start[first].argmax())
    return first, last + 1, float(start_logits[first] + padded_ends[last])
