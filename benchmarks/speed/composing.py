"""Composition in batches, against a plain Python loop over spans."""

import argparse
import itertools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.speed import harness
from msmrc_jax import read_examples
from msmrc_jax.evaluation.inspection import label
from msmrc_jax.text import labels
from msmrc_jax.text.compose_batch import compose_expected_overlap_batch, compose_ngrams_batch
from msmrc_jax.text.words import split_words

_PASSAGES, _N_MAX, _THRESHOLD, _WEIGHT, _CHARGE = 256, 2, 0.5, 0.7, 0.15


def compare(args: argparse.Namespace) -> None:
    """The scores are each passage's gold labels with noise."""
    rng, scores, sentences = np.random.default_rng(0), [], []
    for example in itertools.islice(read_examples(args.data), _PASSAGES):
        words = split_words(example.passages[0])
        marked, _ = labels.label_words(words, [label(example).multi_span])
        scores.append(1 / (1 + np.exp(2.5 - 3.5 * marked + rng.normal(0, 1, len(words)))))
        sentences.append(words.sentences)
    lists = [array.tolist() for array in scores], [array.tolist() for array in sentences]
    for title, ours, loop in [
        (
            "N-grams",
            partial(compose_ngrams_batch, scores, sentences, _N_MAX, _THRESHOLD),
            partial(_each, _ngrams, *lists),
        ),
        (
            "Expected overlap",
            partial(compose_expected_overlap_batch, scores, _WEIGHT, _CHARGE),
            partial(_each, _expected_overlap, lists[0]),
        ),
    ]:
        records = harness.race(
            {"msmrc_jax": partial(_repeated, ours, 50), "Python loop": partial(_repeated, loop, 2)},
            args.rounds,
        )
        harness.print_rates(title, "Passages", records)
        same = sum(map(np.array_equal, *(record.rounds[0].output for record in records.values())))
        harness.require(same == len(scores), f"The same words for {same} of {len(scores)}.")


def _repeated(compose: Callable[[], list], times: int) -> harness.Work:
    def work(_: int) -> harness.Round:
        masks = [compose() for _ in range(times)][-1]
        return harness.Round(times * len(masks), masks)

    return work


def _each(compose: Callable[..., list[bool]], *columns: list) -> list[list[bool]]:
    return list(map(compose, *columns))


def _ngrams(scores: list[float], sentences: list[int]) -> list[bool]:
    chosen = [False] * len(scores)
    for first in range(len(scores)):
        for stop in range(first + 1, min(first + _N_MAX, len(scores)) + 1):
            mean = math.prod(scores[first:stop]) ** (1 / (stop - first))
            if mean > _THRESHOLD and sentences[first] == sentences[stop - 1]:
                chosen[first:stop] = [True] * (stop - first)
    return chosen


def _expected_overlap(scores: list[float]) -> list[bool]:
    """Raises the ratio until no set of spans beats it."""
    sums, chosen = [0.0, *itertools.accumulate(scores)], [(0, len(scores))]

    def ratio(spans: list[tuple[int, int]]) -> float:
        overlap = sum(sums[stop] - sums[first] - _CHARGE for first, stop in spans)
        return overlap / (sum(stop - first for first, stop in spans) + _WEIGHT * sums[-1])

    while True:
        price = ratio(chosen)
        best: list[tuple[float, list[tuple[int, int]]]] = [(0.0, [])]
        for stop in range(1, len(sums)):
            best.append(best[-1])
            for first in range(stop):
                gain = best[first][0] + sums[stop] - sums[first] - price * (stop - first) - _CHARGE
                if gain > best[stop][0]:
                    best[stop] = gain, [*best[first][1], (first, stop)]
        if ratio(best[-1][1]) <= price:
            return [any(a <= word < b for a, b in chosen) for word in range(len(scores))]
        chosen = best[-1][1]
