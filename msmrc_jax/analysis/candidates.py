"""The spans that the multi-span paper's two composers choose among, as in its Figure 2."""

from collections.abc import Iterator

import numpy as np

from msmrc_jax.analysis.table import Table
from msmrc_jax.config.answering import Decoding, SpanDecoding
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.tasks.spans.composers.syntactic import load_parser, longest_constituent
from msmrc_jax.text.words import Words


def candidates(passage: PassageScores, settings: Decoding) -> Table:
    """Returns a passage's candidates, best first. A score is the geometric mean of its words'."""
    if not isinstance(settings, SpanDecoding) or settings.composer not in ("ngram", "syntactic"):
        raise InputError('only a span reader\'s composer="ngram" or "syntactic" has candidates')
    log_scores = np.log(np.maximum(passage.word_scores, 1e-300))
    rows = []
    for first, stop in _word_ranges(passage.words, settings):
        score = float(np.exp(log_scores[first:stop].mean()))
        start, end = passage.words.char_range(first, stop)
        text = passage.words.text[start:end]
        rows.append({"span": text, "score": score, "passes": score > settings.threshold})
    return Table(sorted(rows, key=lambda row: -row["score"]))


def _word_ranges(words: Words, settings: SpanDecoding) -> Iterator[tuple[int, int]]:
    """Yields each sentence's constituents if it is parsed, and otherwise its n-grams."""
    sentence_numbers = np.unique(words.sentences).tolist()
    trees = {}
    if settings.composer == "syntactic":
        parser = load_parser(settings.parser, words.language)
        (trees,) = parser.constituents([(words, sentence_numbers)])
    for number in sentence_numbers:
        start, end = np.searchsorted(words.sentences, [number, number + 1]).tolist()
        if constituents := trees.get(number):
            max_length = longest_constituent(settings.alpha, end - start)
            for first, stop in constituents:
                if stop - first <= max_length:
                    yield start + first, start + stop
        else:
            for first in range(start, end):
                for length in range(1, min(settings.n_max, end - first) + 1):
                    yield first, first + length
