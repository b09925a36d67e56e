"""Rows that are hard for label search, within the limits of docs/data.md, take under 5 seconds."""

import collections
import random
import time

import pytest

from msmrc_jax import Example
from msmrc_jax.dataset.supervision import AnswerLabeller, Sampling, training_examples
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.text.labels import best_rationale
from msmrc_jax.text.words import split_words


def text(words, vocabulary, seed=0):
    return " ".join(f"w{n}" for n in random.Random(seed).choices(range(vocabulary), k=words))


def scattered(words, vocabulary):
    """An answer that is every fifth word of the passage."""
    passage = text(5 * words, vocabulary)
    return Example("q", [passage], [" ".join(passage.split()[::5])])


def many_passages(count, words, answers, selected):
    passages = [text(words, 20, seed) for seed in range(count)]
    return Example("q", passages, answers, selected=[True] * count if selected else None)


QUICK = {
    "a long answer": lambda: scattered(3000, 500),
    "repeated words": lambda: Example("q", ["a b " * 10_000], ["a a b " * 1000]),
}
SLOW = {
    "the longest answer": lambda: scattered(16_000, 5000),
    "the longest of both": lambda: Example("q", [text(660_000, 3)], [text(33_000, 3, 1)]),
    "one word": lambda: Example("q", ["a " * 1_000_000], ["a " * 49_000 + "b a"]),
    "no spaces": lambda: Example("q", ["北京在哪" * 100_000], ["北北京哪在" * 20_000]),
    "many answers": lambda: Example("q", [text(500, 50)], [text(8, 50, n) for n in range(20_000)]),
    "many long answers": lambda: Example(
        "q", [text(5000, 9)], [text(500, 9, n) for n in range(99)]
    ),
    "many passages": lambda: many_passages(10_000, 30, [text(12, 20, -1)], selected=True),
    "many passages and a long answer": lambda: many_passages(2000, 100, [text(25_000, 20)], True),
    "many of both": lambda: many_passages(1000, 50, [text(9, 20, -n) for n in range(5000)], True),
    "unmarked passages": lambda: many_passages(
        10_000, 30, [text(9, 20, n) for n in range(5000)], 0
    ),
}


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.full) for name in SLOW)]
)
def test_a_hard_row_is_labelled_in_time(name):
    example = (QUICK | SLOW)[name]()
    split_words("spaCy is loaded")
    start = time.process_time()
    example, _ = next(training_examples([example], Sampling(1, 1, 1), collections.Counter()))
    labeller = AnswerLabeller(example)
    passages = {i: split_words(p) for i, p in enumerate(example.passages) if example.selected[i]}
    for index, words in passages.items():
        marks, coverage = labeller.gold_words(index, words)
        first, stop = labeller.best_span(words)
        assert marks.any() and 0 < coverage <= 1 and 0 <= first < stop <= len(words)
    span_seconds = time.process_time() - start

    start = time.process_time()
    rationale = best_rationale(passages, example.answers[:1])
    words = passages[rationale.passage]
    span = words.text[slice(*words.char_range(rationale.first, rationale.stop))]
    assert rationale.f1 > 0 and measure([span], [example.answers]).answered.all()
    assert span_seconds < 5 and time.process_time() - start < 5


def test_a_long_answer_is_still_found_whole():
    example = scattered(3000, 500)
    _, coverage = AnswerLabeller(example).gold_words(0, split_words(example.passages[0]))
    assert coverage == 1
