"""Composition in batches, against a plain Python loop over spans."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed import harness
from benchmarks.speed.harness import OURS
from benchmarks.speed.options import Options
from msmrc_jax import read_examples
from msmrc_jax.evaluation.inspection import label
from msmrc_jax.tasks.spans.composers.expected_overlap import compose_expected_overlap_batch
from msmrc_jax.tasks.spans.composers.ngram import compose_ngrams_batch
from msmrc_jax.text import labels
from msmrc_jax.text.words import split_words

_PASSAGES = 256
_N_MAX = 2
_THRESHOLD = 0.5
_LENGTH_WEIGHT = 0.7
_RUN_CHARGE = 0.15
# How often each side composes all the passages in a round, so that it lasts long enough to time.
_OUR_REPEATS = 50
_LOOP_REPEATS = 2

# Gives, for each passage, which of its words are chosen.
Compose = Callable[[], Sequence[Any]]
Span = tuple[int, int]


class _Choice(NamedTuple):
    gain: float
    spans: list[Span]


def compare(options: Options) -> None:
    """The scores are each passage's gold labels with noise."""
    rng = np.random.default_rng(0)
    scores = []
    sentences = []
    for example in itertools.islice(read_examples(options.data), _PASSAGES):
        words = split_words(example.passages[0])
        marked, _ = labels.label_words(words, [label(example).multi_span])
        logits = 3.5 * marked - 2.5 - rng.normal(0, 1, len(words))
        scores.append(1 / (1 + np.exp(-logits)))
        sentences.append(words.sentences)
    score_lists = [array.tolist() for array in scores]
    sentence_lists = [array.tolist() for array in sentences]
    _race(
        "N-grams",
        partial(compose_ngrams_batch, scores, sentences, _N_MAX, _THRESHOLD),
        partial(_for_each_passage, _ngrams, score_lists, sentence_lists),
        options.rounds,
    )
    _race(
        "Expected overlap",
        partial(compose_expected_overlap_batch, scores, _LENGTH_WEIGHT, _RUN_CHARGE),
        partial(_for_each_passage, _expected_overlap, score_lists),
        options.rounds,
    )


def _race(title: str, ours: Compose, loop: Compose, rounds: int) -> None:
    loaders = {
        OURS: partial(_repeated, ours, _OUR_REPEATS),
        "Python loop": partial(_repeated, loop, _LOOP_REPEATS),
    }
    records = harness.race(loaders, rounds)
    harness.print_rates(title, "Passages", records)
    our_masks, loop_masks = (record.rounds[0].output for record in records.values())
    same = sum(map(np.array_equal, our_masks, loop_masks))
    total = len(loop_masks)
    harness.require_agreement(same == total, f"The same words for {same} of {total}.")


def _repeated(compose: Compose, times: int) -> harness.Work:
    def work(_: int) -> harness.Round:
        for _ in range(times):
            masks = compose()
        return harness.Round(times * len(masks), masks)

    return work


def _for_each_passage(compose: Callable[..., list[bool]], *columns: list) -> list[list[bool]]:
    return list(map(compose, *columns))


def _ngrams(scores: list[float], sentences: list[int]) -> list[bool]:
    chosen = [False] * len(scores)
    for first in range(len(scores)):
        for stop in range(first + 1, min(first + _N_MAX, len(scores)) + 1):
            geometric_mean = math.prod(scores[first:stop]) ** (1 / (stop - first))
            if geometric_mean > _THRESHOLD and sentences[first] == sentences[stop - 1]:
                chosen[first:stop] = [True] * (stop - first)
    return chosen


def _expected_overlap(scores: list[float]) -> list[bool]:
    """Raises the ratio of overlap to length until no set of spans beats it."""
    sums = [0.0, *itertools.accumulate(scores)]

    def ratio(spans: list[Span]) -> float:
        overlap = sum(sums[stop] - sums[first] - _RUN_CHARGE for first, stop in spans)
        length = sum(stop - first for first, stop in spans)
        return overlap / (length + _LENGTH_WEIGHT * sums[-1])

    chosen = [(0, len(scores))]
    while ratio(better := _best_spans(sums, ratio(chosen))) > ratio(chosen):
        chosen = better
    return [any(first <= word < stop for first, stop in chosen) for word in range(len(scores))]


def _best_spans(sums: list[float], word_cost: float) -> list[Span]:
    """The spans with the most overlap, less a cost for each word and each span."""
    best = [_Choice(0.0, [])]  # For each number of the passage's first words.
    for stop in range(1, len(sums)):
        best.append(best[-1])
        for first in range(stop):
            cost = word_cost * (stop - first) + _RUN_CHARGE
            gain = best[first].gain + sums[stop] - sums[first] - cost
            if gain > best[stop].gain:
                best[stop] = _Choice(gain, [*best[first].spans, (first, stop)])
    return best[-1].spans
