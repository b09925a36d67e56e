"""Scores a passage's words as a generator's rationale, and picks the span to cite."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from msmrc_jax.answer import Span
from msmrc_jax.config.answering import GeneratorDecoding
from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.scores import PassageScores, PieceScores, Scores, logit, sigmoid
from msmrc_jax.tasks.spans.evidence import with_pointer
from msmrc_jax.text.labels import best_rationale
from msmrc_jax.text.words import Words


def predicted(features: Features, index: int, outputs: list[Row]) -> PassageScores:
    """Scores a passage by the rationale head. Words that were cut off score 0."""
    passage = features.passages[index]
    logits = features.token_outputs(index, outputs, "rationale")[:, 0]
    first, stop, total = best_sum_span(logits)
    unread = len(passage.pieces.ids) - len(logits)
    piece_scores = np.pad(sigmoid(logits), (0, unread))
    pointer = None
    if "pointer" in outputs[0]:
        pointer = features.token_outputs(index, outputs, "pointer")
        pointer = np.pad(pointer, ((0, unread), (0, 0)), constant_values=-np.inf)
    return PassageScores(
        passage.words,
        passage.word_means(piece_scores),
        confidence=total,
        best_span=passage.words_over(first, stop),
        pieces=PieceScores(passage, piece_scores, pointer),
    )


def matched(words_by_passage: Mapping[int, Words], answer: str) -> dict[int, PassageScores]:
    """Scores the passages with no rationale head, by the span most like an answer."""
    passages = {
        index: PassageScores(words, np.zeros(len(words)), confidence=-np.inf)
        for index, words in words_by_passage.items()
    }
    if match := best_rationale(words_by_passage, [answer]):
        passage = passages[match.passage]
        passage.best_span = (match.first, match.stop)
        passage.confidence = logit(match.f1)
        passage.word_scores[match.first : match.stop] = match.f1
    return passages


def is_predicted(scores: Scores) -> bool:
    """Whether the word scores come from a rationale head."""
    return any(passage.pieces for passage in scores.passages.values())


def rescored(scores: Scores, settings: GeneratorDecoding) -> Scores:
    """Returns the scores with each passage's `best_span` chosen as the settings say."""
    if settings.rationale == "logit_sum" or not is_predicted(scores):
        return scores
    # A pointer's probabilities sum to 1 in any passage, so they can't say which passage is meant.
    best_index = max(scores.passages, key=lambda index: scores.passages[index].word_scores.max())
    passages = {
        index: dataclasses.replace(passage, confidence=logit(passage.word_scores.max()))
        for index, passage in scores.passages.items()
    }
    best = with_pointer(passages[best_index], settings.pointer_weight)
    span = best_overlap_span(best.word_scores, settings.length_weight)
    passages[best_index] = dataclasses.replace(best, best_span=span)
    return dataclasses.replace(scores, passages=passages)


def cited_spans(scores: Scores) -> tuple[Span, ...]:
    """Returns the best rationale of any passage, or nothing if none has one."""
    index = max(scores.passages, key=lambda index: scores.passages[index].confidence)
    first, stop = scores.passages[index].best_span
    return (scores.span(index, first, stop),) if stop > first else ()


def best_sum_span(logits: Float[np.ndarray, " tokens"]) -> tuple[int, int, float]:
    """Returns `(first, stop, sum)` for the non-empty span with the highest sum.

    Ties go to the earliest end, then the shortest. The passage must not be empty.
    """
    # Kadane's scan. Differences of cumulative sums would lose the logits after a masked token.
    best_span = (0, 1)
    best_total = -math.inf
    first = 0
    total = 0.0
    for index, value in enumerate(logits.tolist()):
        if total <= 0:
            first = index
            total = 0.0
        total += value
        if total > best_total:
            best_span = (first, index + 1)
            best_total = total
    return *best_span, best_total


def best_overlap_span(scores: Float[np.ndarray, " words"], length_weight: float) -> tuple[int, int]:
    """Returns the span S with the highest sum(scores[S]) / (len(S) + length_weight * sum(scores)).

    As in the expected-overlap composer, each round finds the best span for the ratio so far.
    """
    answer_size = length_weight * scores.sum()
    best_span = (0, 1)
    best_ratio = scores[0] / (1 + answer_size)
    while True:
        first, stop, _ = best_sum_span(scores - best_ratio)
        ratio = scores[first:stop].sum() / (stop - first + answer_size)
        if not ratio > best_ratio:
            return best_span
        best_span = (first, stop)
        best_ratio = ratio
