"""The paper's n-gram composer: every short span whose words score well on average."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from msmrc_jax.tasks.extractive.compose import SpanChoice
from msmrc_jax.tasks.multispan.span_composer import SpanComposer
from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.text.words import runs

TUNING_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


class NgramComposer(SpanComposer):
    """Reads the settings `n_max` and `threshold`."""

    def choose(self, passage: PassageScores) -> Bool[np.ndarray, " words"]:
        sentences = passage.words.sentences
        settings = self.settings
        return compose_ngrams(passage.word_scores, sentences, settings.n_max, settings.threshold)

    def choose_batch(self, passages: Sequence[PassageScores]) -> list[SpanChoice]:
        masks = compose_ngrams_batch(
            [passage.word_scores for passage in passages],
            [passage.words.sentences for passage in passages],
            self.settings.n_max,
            self.settings.threshold,
        )
        return [SpanChoice(runs(mask)) for mask in masks]

    def tuning_grid(self) -> list[dict[str, Any]]:
        return [
            {"n_max": n_max, "threshold": threshold}
            for n_max, threshold in itertools.product((1, 2, 3, 4), TUNING_THRESHOLDS)
        ]


COMPOSER = NgramComposer


def compose_ngrams(
    scores: Float[np.ndarray, " words"],
    sentences: Int[np.ndarray, " words"],
    n_max: int,
    threshold: float,
) -> Bool[np.ndarray, " words"]:
    """Marks every span of up to `n_max` words whose geometric mean score exceeds the threshold.

    `sentences` gives the number of each word's sentence. No span crosses from one to the next.
    """
    margins = log_margins(scores, threshold)
    chosen = margins > 0
    # Entry i belongs to the n-gram that starts at word i.
    ngram_margins = margins
    for n in range(2, min(n_max, len(scores)) + 1):
        ngram_margins = ngram_margins[:-1] + margins[n - 1 :]
        in_one_sentence = sentences[: 1 - n] == sentences[n - 1 :]
        passes = (ngram_margins > 0) & in_one_sentence
        for offset in range(n):
            chosen[offset : offset + len(passes)] |= passes
    return chosen


def compose_ngrams_batch(
    scores: Sequence[Float[np.ndarray, " _words"]],
    sentences: Sequence[Int[np.ndarray, " _words"]],
    n_max: int,
    threshold: float,
) -> list[Bool[np.ndarray, " _words"]]:
    """`compose_ngrams` for each passage, in one call on all of them laid end to end."""
    if not scores:
        return []
    edges = [0, *itertools.accumulate(map(len, scores))]
    # A passage has no more sentences than words, so no two passages share one of these numbers.
    sentence_numbers = np.concatenate(sentences) + np.repeat(edges[:-1], np.diff(edges))
    chosen = compose_ngrams(np.concatenate(scores), sentence_numbers, n_max, threshold)
    return [chosen[start:end] for start, end in itertools.pairwise(edges)]


def log_margins(
    scores: Float[np.ndarray, " words"], threshold: float
) -> Float[np.ndarray, " words"]:
    """Returns log(score / threshold). A span passes if these sum to more than 0 over its words."""
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(scores, np.float64) / max(threshold, 1e-300))
