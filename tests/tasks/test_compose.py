import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msmrc_jax.tasks.generators.compose import best_sum_span
from msmrc_jax.tasks.scores import best_pointer_span, in_span_probabilities
from msmrc_jax.tasks.spans.composers import base, ngram, syntactic
from msmrc_jax.text.words import runs

pytestmark = pytest.mark.smoke

# No geometric mean of these scores lands on a threshold, except that of 0.5 with itself.
SCORES = st.sampled_from([0.0, 0.03, 0.23, 0.41, 0.5, 0.67, 0.97, 1.0])
THRESHOLDS = st.sampled_from([0.0, 0.3, 0.5, 0.8, 1.0])
SENTENCES = st.lists(st.lists(SCORES, min_size=1, max_size=6), max_size=3)
LOGITS = st.integers(-3, 3).map(float)


def flatten(sentences):
    numbers = [i for i, sentence in enumerate(sentences) for _ in sentence]
    return np.array([s for sentence in sentences for s in sentence]), np.array(numbers, int)


def all_ranges(length, longest=math.inf):
    return [(a, b) for a, b in itertools.combinations(range(length + 1), 2) if b - a <= longest]


def union(sentence, ranges, threshold):
    passing = [(a, b) for a, b in ranges if math.prod(sentence[a:b]) > threshold ** (b - a)]
    return [any(a <= i < b for a, b in passing) for i in range(len(sentence))]


@given(SENTENCES, st.integers(1, 7), THRESHOLDS)
def test_ngrams_equal_brute_force(sentences, n_max, threshold):
    expected = [x for s in sentences for x in union(s, all_ranges(len(s), n_max), threshold)]
    assert ngram.compose_ngrams(*flatten(sentences), n_max, threshold).tolist() == expected


def test_overlapping_ngrams_are_united():
    scores, sentences = flatten([[0.05, 0.9, 0.4, 0.9, 0.05, 0.6]])
    assert runs(ngram.compose_ngrams(scores, sentences, 2, 0.5)) == [(1, 4), (5, 6)]
    assert runs(ngram.compose_ngrams(scores, sentences, 1, 0.5)) == [(1, 2), (3, 4), (5, 6)]


@given(SENTENCES, st.sampled_from(["0.1", "0.5", "1"]), THRESHOLDS, st.data())
def test_selected_trees_give_what_all_trees_give(sentences, alpha, threshold, data):
    trees = [data.draw(st.lists(st.sampled_from(all_ranges(len(s))))) for s in sentences]
    expected = []
    for sentence, tree in zip(sentences, trees, strict=True):
        allowed = [(a, b) for a, b in tree if b - a <= Fraction(alpha) * len(sentence)]
        expected += union(sentence, allowed + all_ranges(len(sentence), 1), threshold)
    arrays = flatten(sentences)
    needed = {i: trees[i] for i in syntactic.sentences_to_parse(*arrays, float(alpha), threshold)}
    found = syntactic.compose_constituents(*arrays, needed, float(alpha), threshold, 2)
    assert found.tolist() == expected


def test_only_mixed_sentences_are_parsed():
    arrays = flatten([[0.1, 0.5], [0.9, 0.4], [0.9, 0.6], [0.1, 0.2, 0.7, 0.1]])
    assert syntactic.sentences_to_parse(*arrays, 1.0, 0.5) == [1, 3]
    assert syntactic.sentences_to_parse(*arrays, 0.5, 0.5) == [3]


def test_a_sentence_with_no_tree_falls_back_to_ngrams():
    arrays = flatten([[0.9, 0.4, 0.1], [0.9, 0.4, 0.1]])
    found = syntactic.compose_constituents(*arrays, {0: [(0, 3)], 1: None}, 1.0, 0.5, 2)
    assert runs(found) == [(0, 1), (3, 5)]


@given(
    st.lists(st.floats(0, 1) | SCORES, min_size=1, max_size=8),
    st.sampled_from([0.0, 0.7, 2.0]),
    st.sampled_from([0.0, 0.15, 0.6]),
)
def test_expected_overlap_equals_brute_force(scores, weight, charge):
    def value(mask):
        count = sum(on for on, _ in itertools.groupby(mask))
        overlap = sum(itertools.compress(scores, mask)) - charge * count
        return overlap / (sum(mask) + weight * sum(scores))

    found = base.compose_expected_overlap(np.array(scores), weight, charge).tolist()
    masks = filter(any, itertools.product([False, True], repeat=len(scores)))
    assert any(found)
    assert value(found) == pytest.approx(max(map(value, masks)), abs=1e-12)


def test_no_setting_that_tuning_tries_drops_a_sure_item_of_a_list():
    scores = np.array([0, 0.97, 0, 0, 0, 0, 0, 1, 1, 1, 0])
    for trial in base.ExpectedOverlapComposer(None).tuning_grid():
        assert runs(base.compose_expected_overlap(scores, **trial)) == [(1, 2), (7, 10)]


def test_a_passage_with_no_words_gives_no_span():
    scores, sentences = flatten([])
    assert base.compose_expected_overlap(scores, 0.7, 0.15).tolist() == []
    assert ngram.compose_ngrams(scores, sentences, 3, 0.3).tolist() == []


@given(st.lists(st.tuples(LOGITS, LOGITS), min_size=1, max_size=8), st.integers(1, 10))
def test_pointer_span_equals_brute_force(logits, max_words):
    starts, ends = np.array(logits).T
    spans = [(a, b, starts[a] + ends[b - 1]) for a, b in all_ranges(len(logits), max_words)]
    assert best_pointer_span(np.array(logits), max_words) == max(spans, key=lambda s: s[2])


@given(st.lists(st.tuples(LOGITS, LOGITS), min_size=1, max_size=8), st.integers(1, 10))
def test_in_span_probabilities_equal_brute_force(logits, longest):
    starts, ends = (np.exp(side) / np.exp(side).sum() for side in np.array(logits).T)
    spans = {(a, b): starts[a] * ends[b - 1] for a, b in all_ranges(len(logits))}
    short = {span: spans[span] for span in all_ranges(len(logits), longest)}
    share = sum(short.values()) / sum(spans.values())
    if share > 0.1:
        spans = {span: probability / share for span, probability in short.items()}
    expected = [sum(p for (a, b), p in spans.items() if a <= i < b) for i in range(len(logits))]
    assert in_span_probabilities(np.array(logits), longest) == pytest.approx(expected, abs=1e-9)


@given(st.lists(LOGITS, min_size=1, max_size=8))
def test_sum_span_equals_brute_force(logits):
    spans = [(a, b, sum(logits[a:b])) for a, b in all_ranges(len(logits))]
    expected = max(spans, key=lambda span: (span[2], -span[1], span[0]))
    assert best_sum_span(np.array(logits)) == expected
