"""The paper's n-gram composer: every short span whose words score well on average."""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.tasks.spans.composers.base import SpanComposer

TUNING_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


class NgramComposer(SpanComposer):
    reads = ("n_max", "threshold")

    def choose(self, passage: PassageScores) -> Bool[np.ndarray, " words"]:
        sentences = passage.words.sentences
        settings = self.settings
        return compose_ngrams(passage.word_scores, sentences, settings.n_max, settings.threshold)

    def tuning_grid(self) -> list[dict[str, Any]]:
        return [
            {"n_max": n_max, "threshold": threshold}
            for n_max, threshold in itertools.product((1, 2, 3, 4), TUNING_THRESHOLDS)
        ]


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


def log_margins(
    scores: Float[np.ndarray, " words"], threshold: float
) -> Float[np.ndarray, " words"]:
    """Returns log(score / threshold). A span passes if these sum to more than 0 over its words."""
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(scores, np.float64) / max(threshold, 1e-300))
