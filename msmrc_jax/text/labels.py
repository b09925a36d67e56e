"""Training targets: the words of a passage that spell out a free-form answer.

The searches are exact on ordinary text, but their cost can grow with the cube of its length. So a
question has a fixed budget of work, which its `passage_count` labelled passages share equally.
Past the budget, only the likeliest answers are tried, and they are aligned approximately.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from rapidfuzz.distance import LCSseq

from msmrc_jax.text import alignment, span_search
from msmrc_jax.text.words import Words, split_words, terms

# A question's budget for each kind of search: about half a second in `text.alignment`'s steps.
_MAX_STEPS = 400_000
# Enough for a short answer in a short passage, however many passages there are.
_MIN_STEPS = 100
# Each answer that is tried scans the passage, and costs as much again as scanning this many words.
_WORDS_PER_TRY = 8_000
_MAX_SCANNED_WORDS = 4_000_000
# The characters of answers that are tried: against one passage, and against all together.
_MAX_ANSWER_CHARACTERS = 100_000
_MAX_TOTAL_ANSWER_CHARACTERS = 1_000_000
# When there are too many answers to try, this many are ranked, each by its first characters.
_MAX_RANKED_ANSWERS = 50_000
_RANKED_CHARACTERS = 100
# `Coverage` measures a longer answer by its first terms. A comparison costs as much as a few terms.
_MAX_COVERED_TERMS = 1000
_TERMS_PER_COMPARISON = 20


class _Search(NamedTuple):
    """One answer to look for, and the work that it may take."""

    keys: list[str]
    max_steps: int
    share_of_answer: float  # Under 1 if the answer was cut short.


class Rationale(NamedTuple):
    """The words `first:stop` of a passage, and their bag-of-words F1 against the answer."""

    passage: int
    first: int
    stop: int
    f1: float


class Coverage:
    """A quick measure of how much of an answer a passage holds, which needs no tokenizer."""

    def __init__(self, answers: Sequence[str], passage_count: int) -> None:
        self._max_terms = _MAX_SCANNED_WORDS // max(passage_count, 1)
        distinct = list(dict.fromkeys(answers))[: self._max_terms // _TERMS_PER_COMPARISON]
        self._answers = [found[:_MAX_COVERED_TERMS] for found in map(terms, distinct) if found]

    def of(self, passage: str) -> float:
        """The largest share of one answer's terms that the passage holds in order."""
        passage_terms = terms(passage)
        terms_left = self._max_terms
        best = 0.0
        for answer in self._answers:
            best = max(best, LCSseq.similarity(passage_terms, answer) / len(answer))
            terms_left -= len(passage_terms) + len(answer) + _TERMS_PER_COMPARISON
            if terms_left < 0:
                break
        return best


def label_words(
    words: Words, answers: Sequence[str], passage_count: int = 1
) -> tuple[Bool[np.ndarray, " words"], float]:
    """Marks the words of the best-covered answer, and gives the share of it that they cover.

    Punctuation alone is no evidence: "No." does not label a full stop.
    """
    best_positions: Sequence[int] = ()
    best_coverage = 0.0
    for search in _searches(words, answers, passage_count):
        positions = alignment.align(words.keys, search.keys, search.max_steps)
        if not any(span_search.is_content(words.keys[position]) for position in positions):
            continue
        coverage = search.share_of_answer * len(positions) / len(search.keys)
        if coverage > best_coverage:
            best_positions = positions
            best_coverage = coverage
    mask = np.zeros(len(words), bool)
    mask[list(best_positions)] = True
    return mask, best_coverage


def best_rouge_span(
    words: Words, answers: Sequence[str], passage_count: int = 1
) -> tuple[int, int] | None:
    """The `(first, stop)` words with the highest ROUGE-L against any one answer.

    Ties go to the shortest, then the earliest. The span must share more than punctuation with the
    answer, and the result is None if no span does.
    """
    best = _best_span(words, answers, span_search.ROUGE_L, passage_count)
    return None if best is None else (best.first, best.first + best.length)


def best_rationale(passages: Mapping[int, Words], answers: Sequence[str]) -> Rationale | None:
    """REAG's label: as `best_rouge_span`, but by bag-of-words F1, and in any one passage."""
    candidates = [
        Rationale(index, best.first, best.first + best.length, -best.minus_score)
        for index, words in passages.items()
        if (best := _best_span(words, answers, span_search.BAG_OF_WORDS_F1, len(passages)))
    ]
    return min(
        candidates, key=lambda span: (-round(span.f1, 9), span.stop - span.first), default=None
    )


def answers_to_try(words: Words, answers: Sequence[str], passage_count: int = 1) -> Sequence[str]:
    """All of the answers if the budget allows, or else those with most words in the passage."""
    max_count = max(_MAX_SCANNED_WORDS // passage_count // (len(words) + _WORDS_PER_TRY), 1)
    max_characters = _max_characters(passage_count)
    if len(answers) <= 1:
        return answers
    if len(answers) <= max_count and sum(map(len, answers)) <= max_characters:
        return answers

    in_passage = set(words.keys)

    def share_in_passage(answer: str) -> float:
        rough_words = terms(answer[:_RANKED_CHARACTERS])
        return sum(word in in_passage for word in rough_words) / max(len(rough_words), 1)

    distinct = dict.fromkeys(answers[: max(_MAX_RANKED_ANSWERS // passage_count, 1)])
    likeliest = sorted(distinct, key=share_in_passage, reverse=True)[:max_count]
    totals = itertools.accumulate(map(len, likeliest))
    fitting = sum(total <= max_characters for total in totals)
    return likeliest[: max(fitting, 1)]


def _max_characters(passage_count: int) -> int:
    return min(_MAX_ANSWER_CHARACTERS, _MAX_TOTAL_ANSWER_CHARACTERS // passage_count)


def _searches(words: Words, answers: Sequence[str], passage_count: int) -> list[_Search]:
    answers = answers_to_try(words, answers, passage_count)
    max_steps = max(_MAX_STEPS // passage_count // max(len(answers), 1), _MIN_STEPS)
    limit = _max_characters(passage_count)
    searches = []
    for answer in filter(None, answers):
        keys = split_words(answer[:limit], words.language).keys
        searches.append(_Search(keys, max_steps, min(limit / len(answer), 1.0)))
    return searches


def _best_span(
    words: Words, answers: Sequence[str], measure: span_search.FMeasure, passage_count: int
) -> span_search.Candidate | None:
    candidates = (
        span_search.best_span(words.keys, search.keys, measure, search.max_steps)
        for search in _searches(words, answers, passage_count)
    )
    return min(filter(None, candidates), default=None)
