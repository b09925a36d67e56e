"""MS MARCO's official ROUGE-L, BLEU and answerability F1, kept for each example."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from rapidfuzz.distance import LCSseq

from msmrc_jax.formats.values import is_no_answer
from msmrc_jax.text.words import spacy_tokens

BETA = 1.2  # ROUGE-L's weight of recall against precision.
ORDERS = 4  # BLEU counts n-grams up to this length.
WRONG_BELOW = 0.3  # An answer with a lower ROUGE-L is counted as wrong.
# The official scorer's guards against dividing by zero, which are part of its figures.
_TINY = 1e-15
_SMALL = 1e-9
# Tuning scores the same references, and mostly the same predictions, again and again.
_CACHE_SIZE = 1 << 16

Tokens = tuple[str, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Measurements:
    """A row for each example. BLEU's counts are 0 for an unanswerable one."""

    rouge_l: Float[np.ndarray, " examples"]  # From 0 to 1, and NaN where unanswerable.
    answered: Bool[np.ndarray, " examples"]
    correct: Int[np.ndarray, "examples orders"]  # The prediction's n-grams that a reference has.
    guessed: Int[np.ndarray, "examples orders"]  # All of the prediction's n-grams.
    reference_length: Int[np.ndarray, " examples"]  # Of the reference closest in length.

    def __len__(self) -> int:
        return len(self.rouge_l)

    @property
    def answerable(self) -> Bool[np.ndarray, " examples"]:
        return ~np.isnan(self.rouge_l)

    @property
    def overall(self) -> Float[np.ndarray, " examples"]:
        """ROUGE-L, where refusing an unanswerable question gets 1 and answering it 0."""
        return np.where(self.answerable, self.rouge_l, ~self.answered)

    @property
    def wrong(self) -> Bool[np.ndarray, " examples"]:
        return self.answered & (self.overall < WRONG_BELOW)

    def take(self, indices: list[int] | np.ndarray) -> "Measurements":
        """The rows at some positions, or under a boolean mask."""
        return Measurements(**{name: rows[indices] for name, rows in vars(self).items()})

    def summary(self) -> dict[str, Any]:
        """Figures from 0 to 100. ROUGE-L and BLEU are 0 when nothing is `answerable`."""
        totals = self.statistics().sum(axis=0)
        scores = {name: float(value) for name, value in figures(totals).items()}
        return scores | {"count": len(self), "answerable": int(self.answerable.sum())}

    def statistics(self) -> Float[np.ndarray, "examples statistics"]:
        """A matrix whose column sums are all that `figures` needs."""
        counts = [self.answerable, self.answered, self.answerable & self.answered]
        bleu_counts = [self.reference_length, self.correct, self.guessed]
        outcomes = [self.overall, self.wrong, np.ones(len(self))]
        return np.column_stack([np.nan_to_num(self.rouge_l), *counts, *bleu_counts, *outcomes])


def figures(totals: Float[np.ndarray, "statistics ..."]) -> dict[str, Float[np.ndarray, "..."]]:
    """The official figures and ours, from 0 to 100, given sums of `Measurements.statistics`."""
    rouge_sum, answerable, answered, rightly_answered, reference_length = totals[:5]
    correct = totals[5 : 5 + ORDERS]
    guessed = totals[5 + ORDERS : 5 + 2 * ORDERS]
    overall_sum, wrong, questions = totals[5 + 2 * ORDERS :]
    scores = {"rouge_l": rouge_sum / np.maximum(answerable, 1)}

    precision_products = np.cumprod((correct + _TINY) / (guessed + _SMALL), axis=0)
    length_ratio = (reference_length + _SMALL) / (guessed[0] + _TINY)
    brevity_penalty = np.exp(np.minimum(0, 1 - length_ratio))
    for n in range(1, ORDERS + 1):
        scores[f"bleu_{n}"] = brevity_penalty * precision_products[n - 1] ** (1 / n)

    positives = answerable + answered
    f1 = 2 * rightly_answered / np.maximum(positives, 1)
    scores["answerability_f1"] = np.where(positives > 0, f1, 1.0)
    scores["overall_rouge_l"] = overall_sum / np.maximum(questions, 1)
    scores["wrong_answers"] = wrong / np.maximum(questions, 1)
    return {name: 100 * score for name, score in scores.items()}


def measure(predictions: Sequence[str | None], references: Sequence[Sequence[str]]) -> Measurements:
    """Scores each prediction against the references at the same position.

    A prediction of None is an abstention. A question with no references is unanswerable.
    """
    count = len(predictions)
    rouge = np.full(count, np.nan)
    answered = np.array([not abstains(text) for text in predictions], bool)
    correct = np.zeros((count, ORDERS), np.int64)
    guessed = np.zeros((count, ORDERS), np.int64)
    reference_length = np.zeros(count, np.int64)
    for row, (prediction, texts) in enumerate(zip(predictions, references, strict=True)):
        if answers := _answers(texts):
            text = prediction if answered[row] else ""
            rouge[row] = _rouge_l(text, answers)
            correct[row], guessed[row], reference_length[row] = _bleu_counts(text, answers)
    return Measurements(rouge, answered, correct, guessed, reference_length)


def rouge_l(prediction: str | None, references: Sequence[str]) -> float:
    """The official ROUGE-L of one answer, from 0 to 1; NaN if the question is unanswerable."""
    answers = _answers(references)
    return _rouge_l("" if abstains(prediction) else prediction, answers) if answers else np.nan


def abstains(prediction: str | None) -> bool:
    """Whether a prediction is None, or MS MARCO's "No Answer Present."."""
    return prediction is None or is_no_answer(prediction)


def _answers(references: Sequence[str]) -> tuple[str, ...]:
    """The references, or none if one of them says that there is no answer."""
    return () if any(map(is_no_answer, references)) else tuple(dict.fromkeys(references))


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _tokens(text: str) -> Tokens:
    # The official scorer joins tokens and splits them again, so an empty text is one empty token.
    return tuple(" ".join(token.strip().lower() for token in spacy_tokens(text)).split(" "))


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _rouge_l(prediction: str, references: tuple[str, ...]) -> float:
    """The best precision and the best recall are taken separately, as the official scorer does."""
    predicted = _tokens(prediction)
    precision = 0.0
    recall = 0.0
    for reference in map(_tokens, references):
        overlap = LCSseq.similarity(predicted, reference)
        precision = max(precision, overlap / len(predicted))
        recall = max(recall, overlap / len(reference))
    if not precision:
        return 0.0
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _bleu_counts(prediction: str, references: tuple[str, ...]) -> tuple[list[int], list[int], int]:
    """One row of `correct`, `guessed` and `reference_length`."""
    # Unlike ROUGE-L, BLEU ignores the empty tokens that extra white space gives.
    words, *targets = (" ".join(_tokens(text)).split() for text in (prediction, *references))
    correct = []
    guessed = []
    for n in range(1, ORDERS + 1):
        predicted = _ngrams(words, n)
        # An n-gram counts at most as often as any one reference has it.
        matches: Counter[Tokens] = Counter()
        for target in targets:
            matches |= _ngrams(target, n) & predicted
        correct.append(matches.total())
        guessed.append(predicted.total())
    closest = min(map(len, targets), key=lambda length: (abs(length - len(words)), length))
    return correct, guessed, closest


def _ngrams(words: list[str], n: int) -> Counter[Tokens]:
    return Counter(zip(*(words[start:] for start in range(n)), strict=False))
