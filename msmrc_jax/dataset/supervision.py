"""What an example's labels say about its passages: which support the answer, with which words."""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from msmrc_jax.example import Example, GoldSpan
from msmrc_jax.text import labels
from msmrc_jax.text.words import Words, terms

# What happened to the examples while they were labelled, by a description for the user.
Counts = collections.Counter[str]

# A passage with less of the answer than this is not taken for its support.
_MIN_COVERAGE = 0.3
# A passage with this much of the answer is too doubtful to be made a negative.
DOUBTFUL_COVERAGE = 0.8


@dataclasses.dataclass(frozen=True)
class Sampling:
    """Which passages to train on, besides those that support the answer."""

    # The most negatives that a question keeps. A number above its passages' keeps them all.
    negatives: int = 0
    # The share of questions with no negative that borrow a passage from another question.
    borrow_share: float = 0.0
    # The share of questions that are trained on a second time, without their support.
    unanswerable_share: float = 0.0


class Support(NamedTuple):
    """Passages, by index, that hold the answer and that don't. Doubtful ones are in neither."""

    positives: list[int]
    negatives: list[int]


def question_hash(example: Example) -> int:
    """A number that is the same for the same question, whatever its case and spacing."""
    text = " ".join(example.question.casefold().split())
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def yes_or_no(answers: Sequence[str]) -> str | None:
    """Returns "yes" or "no" if that word is all of the first answer."""
    words = terms(answers[0]) if answers else []
    return words[0] if words in (["yes"], ["no"]) else None


def support(example: Example, counts: Counts) -> Support:
    """Uses the passages that the data marks, or else the one that holds most of the answer."""
    readable = [index for index, text in enumerate(example.passages) if text.strip()]
    if not example.answers:
        return Support([], readable)
    marked = _marked_passages(example)
    if marked.intersection(readable):
        return Support(
            positives=[index for index in readable if index in marked],
            negatives=[index for index in readable if index not in marked],
        )
    if len(readable) <= 1:
        return Support(readable, [])
    if yes_or_no(example.answers):
        return Support([], [])

    measure = labels.Coverage(example.answers, len(readable))
    coverage = {index: measure.of(example.passages[index]) for index in readable}
    highest = max(coverage.values())
    if highest < _MIN_COVERAGE:
        return Support([], [])
    question_terms = set(terms(example.question))
    best = max(
        (index for index in readable if coverage[index] == highest),
        key=lambda index: len(question_terms.intersection(terms(example.passages[index]))),
    )
    counts["supporting passage inferred from the answer"] += 1
    negatives = [index for index in readable if coverage[index] < DOUBTFUL_COVERAGE * highest]
    return Support([best], negatives)


class AnswerLabeller:
    """Finds one example's answer in its supporting passages, within one budget of work for all."""

    def __init__(self, example: Example) -> None:
        self._answers = example.answers or ()
        self._passage_count = max(len(_marked_passages(example)), 1)
        self._gold_spans: dict[int, list[GoldSpan]] = collections.defaultdict(list)
        for span in example.gold_spans:
            self._gold_spans[span.passage].append(span)

    def gold_words(self, index: int, words: Words) -> tuple[Bool[np.ndarray, " words"], float]:
        """The words of passage `index` that make the answer, and the share of it that they cover.

        Spans that the data gives are used as they are.
        """
        if index not in self._gold_spans:
            return labels.label_words(words, self._answers, self._passage_count)
        _, starts, ends = np.array(self._gold_spans[index]).T
        first_words = words.ends.searchsorted(starts, side="right")
        stop_words = words.starts.searchsorted(ends, side="left")
        opened = np.bincount(first_words, minlength=len(words) + 1)
        closed = np.bincount(stop_words, minlength=len(words) + 1)
        return (opened - closed).cumsum()[:-1] > 0, 1.0

    def best_span(self, words: Words) -> tuple[int, int] | None:
        """The `(first, stop)` words of a supporting passage with the highest ROUGE-L, if any."""
        return labels.best_rouge_span(words, self._answers, self._passage_count)


def _marked_passages(example: Example) -> set[int]:
    selected = {index for index, is_selected in enumerate(example.selected or ()) if is_selected}
    return selected | {span.passage for span in example.gold_spans}
