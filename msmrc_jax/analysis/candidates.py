"""The spans that the multi-span paper's two composers choose among, as in its Figure 2."""

from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

from msmrc_jax.analysis.table import Table
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.multispan.compose import parser
from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.text.compose import longest_constituent


def candidates(reading: PassageScores, settings: ConfigDict) -> Table:
    """Best first. A span's score is the geometric mean of its words' scores."""
    logs, rows = np.log(np.maximum(reading.word_scores, 1e-300)), []
    for first, stop in _ranges(reading, settings):
        score = float(np.exp(logs[first:stop].mean()))
        text = reading.words.text[slice(*reading.words.char_range(first, stop))]
        rows.append({"span": text, "score": score, "passes": score > settings.threshold})
    return Table(sorted(rows, key=lambda row: -row["score"]))


def _ranges(reading: PassageScores, settings: ConfigDict) -> Iterator[tuple[int, int]]:
    if settings.composer == "expected_overlap":
        raise InputError('expected overlap has no candidates; give composer="ngram" or "syntactic"')
    sentences = reading.words.sentences
    numbers, trees = np.unique(sentences).tolist(), {}
    if settings.composer == "syntactic":
        (trees,) = parser(settings.parser).constituents([(reading.words, numbers)])
    for number in numbers:
        start, end = np.searchsorted(sentences, [number, number + 1]).tolist()
        if tree := trees.get(number):
            longest = longest_constituent(settings.alpha, end - start)
            yield from ((start + a, start + b) for a, b in tree if b - a <= longest)
            continue
        for first in range(start, end):
            yield from ((first, b) for b in range(first + 1, min(first + settings.n_max, end) + 1))
