"""The paper's syntactic composer: every constituent whose words score well on average."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from msmrc_jax.storage import default_cache_dir
from msmrc_jax.tasks.scores import PassageScores, marked
from msmrc_jax.tasks.spans.composers.base import SpanChoice, SpanComposer
from msmrc_jax.tasks.spans.composers.ngram import TUNING_THRESHOLDS, compose_ngrams, log_margins
from msmrc_jax.text.parsing import Parser
from msmrc_jax.text.words import runs

# For each sentence, its constituents as ranges of its own words. None if it could not be parsed.
Constituents = Mapping[int, Sequence[tuple[int, int]] | None]


class SyntacticComposer(SpanComposer):
    reads = ("alpha", "threshold", "n_max")  # The last is for sentences too long to parse.

    def choose(self, passage: PassageScores) -> Bool[np.ndarray, " words"]:
        return marked(passage, self.choose_batch([passage])[0].ranges)

    def choose_batch(self, passages: Sequence[PassageScores]) -> list[SpanChoice]:
        alpha = self.settings.alpha
        threshold = self.settings.threshold
        requests = []
        for passage in passages:
            words = passage.words
            needed = sentences_to_parse(passage.word_scores, words.sentences, alpha, threshold)
            requests.append((words, needed))
        parser = load_parser(self.settings.parser, self.settings.language)

        choices = []
        for passage, trees in zip(passages, parser.constituents(requests), strict=True):
            scores = passage.word_scores
            chosen = compose_constituents(
                scores, passage.words.sentences, trees, alpha, threshold, self.settings.n_max
            )
            unparsed = sum(tree is None for tree in trees.values())
            warning = f"{unparsed} sentence(s) too long to parse fell back to n-grams"
            choices.append(SpanChoice(runs(chosen), warning if unparsed else ""))
        return choices

    def tuning_grid(self) -> list[dict[str, Any]]:
        # The parser is optional, so it is tried only if the config already speaks of it.
        if not self.settings.parser and self.settings.composer != "syntactic":
            return []
        return [
            {"alpha": alpha, "threshold": threshold}
            for alpha, threshold in itertools.product((0.2, 0.5, 1.0), TUNING_THRESHOLDS)
        ]


@functools.cache
def load_parser(model: str, language: str) -> Parser:
    """Returns the parser that `decode.parser` names, for `data.language` or else English.

    It fails at once if Stanza or the model is missing, though it loads them only when first used.
    """
    return Parser(model, default_cache_dir() / "parses", language=language or "en")


def sentences_to_parse(
    scores: Float[np.ndarray, " words"],
    sentences: Int[np.ndarray, " words"],
    alpha: float,
    threshold: float,
) -> list[int]:
    """Returns the numbers of the sentences whose tree can change the answer.

    If all of a sentence's words are above the threshold, all its spans pass, and if none is, no
    span does. Only the sentences with words on both sides need a tree.
    """
    lengths = np.bincount(sentences)
    words_above = np.bincount(sentences, weights=log_margins(scores, threshold) > 0)
    mixed = np.flatnonzero((words_above > 0) & (words_above < lengths)).tolist()
    return [number for number in mixed if longest_constituent(alpha, lengths[number]) > 1]


def compose_constituents(
    scores: Float[np.ndarray, " words"],
    sentences: Int[np.ndarray, " words"],
    constituents: Constituents,
    alpha: float,
    threshold: float,
    n_max: int,
) -> Bool[np.ndarray, " words"]:
    """Marks every word and constituent whose geometric mean score exceeds the threshold.

    A constituent may be as long as the share `alpha` of its sentence. `constituents` must have an
    entry for each of `sentences_to_parse`; where that is None, n-grams are used.
    """
    margins = log_margins(scores, threshold)
    chosen = margins > 0
    for number in sentences_to_parse(scores, sentences, alpha, threshold):
        start, end = np.searchsorted(sentences, [number, number + 1]).tolist()
        sentence = slice(start, end)
        ranges = constituents[number]
        if ranges is None:
            chosen[sentence] = compose_ngrams(
                scores[sentence], sentences[sentence], n_max, threshold
            )
            continue
        max_length = longest_constituent(alpha, end - start)
        sentence_margins = margins[sentence].tolist()
        for first, stop in ranges:
            if stop - first <= max_length and sum(sentence_margins[first:stop]) > 0:
                chosen[start + first : start + stop] = True
    return chosen


def longest_constituent(alpha: float, sentence_length: int) -> int:
    """Returns the most words that a constituent may have."""
    # Without the small addition, 0.58 * 50 would round down to 28.
    return max(1, math.floor(alpha * sentence_length + 1e-9))
