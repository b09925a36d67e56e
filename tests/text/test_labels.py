import itertools
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import LCSseq

from msmrc_jax.text.alignment import align, approximate_alignment
from msmrc_jax.text.labels import best_rationale, best_rouge_span, label_words
from msmrc_jax.text.span_search import BAG_OF_WORDS_F1, ROUGE_L, best_span
from msmrc_jax.text.words import runs, split_words

pytestmark = pytest.mark.smoke

PASSAGES = st.lists(st.sampled_from("abc,x"), max_size=10)
ANSWERS = st.lists(st.sampled_from("abc,y"), max_size=6)


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(key in rest for key in part)


def marked(words, mask):
    return [words.text[slice(*words.char_range(*run))] for run in runs(mask)]


def best_f1_span(words, answers):
    best = best_rationale({0: words}, answers)
    return best and ((best.first, best.stop), best.f1)


def brute_span(passage, answers, overlap, beta):
    found = []
    ranges = itertools.combinations(range(len(passage) + 1), 2)
    for (first, stop), answer in itertools.product(ranges, answers):
        span = passage[first:stop]
        if set(span) & set(answer) - {","}:
            precision = Fraction(overlap(span, answer), len(span))
            recall = Fraction(overlap(span, answer), len(answer))
            score = (1 + beta**2) * precision * recall / (recall + beta**2 * precision)
            found.append((-score, stop - first, first))
    if not found:
        return None
    score, length, first = min(found)
    return (first, first + length), float(-score)


@given(st.lists(st.booleans()))
def test_runs(mask):
    groups = [list(g) for on, g in itertools.groupby(range(len(mask)), mask.__getitem__) if on]
    assert runs(np.array(mask, bool)) == [(group[0], group[-1] + 1) for group in groups]


@settings(max_examples=500)
@given(PASSAGES, ANSWERS)
def test_align_equals_brute_force(passage, answer):
    def rank(chosen):
        breaks = sum(b - a > 1 for a, b in itertools.pairwise(chosen))
        return -len(chosen), breaks, chosen and chosen[-1] - chosen[0], chosen

    subsets = [
        chosen
        for size in range(len(answer) + 1)
        for chosen in itertools.combinations(range(len(passage)), size)
        if is_subsequence([passage[i] for i in chosen], answer)
    ]
    assert tuple(align(passage, answer, max_steps=10_000)) == min(subsets, key=rank)
    if answer:
        rough = approximate_alignment(passage, answer, max_steps=1, max_width=len(passage))
        assert tuple(rough) in subsets and len(rough) == max(map(len, subsets))


@settings(max_examples=200)
@given(PASSAGES, st.lists(ANSWERS, max_size=2))
def test_best_spans_equal_brute_force(passage, answers):
    words, texts = split_words(" ".join(passage)), [" ".join(answer) for answer in answers]
    rouge = brute_span(passage, answers, LCSseq.similarity, Fraction(6, 5))
    assert best_rouge_span(words, texts) == (rouge and rouge[0])
    f1 = brute_span(passage, answers, lambda a, b: (Counter(a) & Counter(b)).total(), 1)
    assert best_f1_span(words, texts) == f1


@pytest.mark.parametrize("measure", [ROUGE_L, BAG_OF_WORDS_F1])
@pytest.mark.parametrize("vocabulary", [30, 1000])
def test_a_search_that_runs_out_of_steps_is_nearly_the_best(measure, vocabulary):
    rng = random.Random(0)
    passage = [f"w{rng.randrange(vocabulary)}" for _ in range(2000)]
    answer = [word if rng.random() < 0.8 else "other" for word in passage[1500:1560]]
    exact = best_span(passage, answer, measure, max_steps=10**9)
    rough = best_span(passage, answer, measure, max_steps=100)
    assert exact.minus_score <= rough.minus_score <= 0.9 * exact.minus_score
    assert abs(rough.first - 1500) < 10


def test_the_one_answer_of_thousands_that_fits_is_found():
    words = split_words("The well is 42 metres deep.")
    answers = [*(f"the mill number {n % 90} and {n // 90}" for n in range(6000)), "42 metres"]
    assert marked(words, label_words(words, answers)[0]) == ["42 metres"]
    assert best_rouge_span(words, answers) == (3, 5)


def test_the_best_covered_answer_gives_the_labels():
    words = split_words("The well is 42 metres deep.")
    mask, coverage = label_words(words, ["", "the well is very, very old", "About 42 Metres"])
    assert (marked(words, mask), coverage) == (["42 metres"], 2 / 3)


def test_long_repetitive_text():
    words, answer = split_words("tick tock " * 3000 + "boom"), "tock tock tick boom"
    assert runs(label_words(words, [answer])[0]) == [(5995, 5996), (5997, 5999), (6000, 6001)]
    assert best_f1_span(words, [answer]) == ((5997, 6001), 1.0)
    assert best_rouge_span(words, [answer]) == (5995, 6001)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("label-tie", ["the south gate"]),
        ("label-levenshtein-trap", ["cost 12 euros"]),
        ("label-reordered", ["the mill closed."]),
        ("label-yes-no", []),
        ("label-question-words", ["sack will weigh 25 kilos", "."]),
        ("offsets-unicode", ["cre\u0300me bru\u0302le\u0301e"]),
        ("number-surface", ["6.375% or $1,204.50"]),
        ("no-spaces", ["午後七時"]),
        ("repeated-trigram", ["press the red button, wait, then press the red button again"]),
    ],
)
def test_awkward_labels(cases, name, expected):
    words = split_words(cases[name]["passages"][0])
    assert marked(words, label_words(words, cases[name]["answers"])[0]) == expected


def test_punctuation_is_no_evidence():
    words = split_words("Animals are barred.")
    mask, coverage = label_words(words, ["No."])
    assert (mask.any(), coverage) == (False, 0)
    assert best_f1_span(words, ["No."]) is None
    assert best_rouge_span(words, ["No."]) is None


def test_tied_rationales_take_the_earliest(cases):
    case = cases["rationale-tie"]
    assert best_f1_span(split_words(case["passages"][0]), case["answers"]) == ((5, 7), 1.0)
