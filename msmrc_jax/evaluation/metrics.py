"""MS MARCO's official ROUGE-L, BLEU and answerability F1, kept for each example."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from rapidfuzz import process
from rapidfuzz.distance import LCSseq

from msmrc_jax.errors import InputError
from msmrc_jax.formats.values import is_no_answer
from msmrc_jax.text.words import spacy_tokens

BETA = 1.2  # ROUGE-L's weight of recall against precision.
ORDERS = 4  # BLEU counts n-grams up to this length.
# The official scorer's guards against dividing by zero, which are part of its figures.
_TINY = 1e-15
_SMALL = 1e-9
# Tuning scores the same references, and mostly the same predictions, again and again.
_CACHE_SIZE = 1 << 16
# With more references than this, it pays to prepare the prediction once for all of them.
_MANY_REFERENCES = 8

Tokens = tuple[str, ...]


class _BleuCounts(NamedTuple):
    """One example's share of BLEU. The tuples have an entry for each n-gram length."""

    correct: tuple[int, ...]
    guessed: tuple[int, ...]
    reference_length: int


@dataclasses.dataclass(frozen=True, eq=False)
class Measurements:
    """One row for each example, from which the figures of any subset follow.

    BLEU's counts are 0 for an unanswerable example.
    """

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

    def take(self, indices: ArrayLike) -> "Measurements":
        """The rows at some positions, or under a boolean mask."""
        chosen = np.asarray(indices)
        chosen = chosen if chosen.dtype == bool else chosen.astype(np.intp)
        return Measurements(**{name: rows[chosen] for name, rows in vars(self).items()})

    def summary(self) -> dict[str, Any]:
        """Figures from 0 to 100. ROUGE-L and BLEU are 0 when nothing is `answerable`."""
        totals = self.statistics().sum(axis=0)
        scores = {name: float(value) for name, value in figures(totals).items()}
        return scores | {"count": len(self), "answerable": int(self.answerable.sum())}

    def statistics(self) -> Float[np.ndarray, "examples statistics"]:
        """A matrix whose column sums are all that `figures` needs."""
        return np.column_stack(
            [
                np.nan_to_num(self.rouge_l),
                self.answerable,
                self.answered,
                self.answerable & self.answered,
                self.reference_length,
                self.correct,
                self.guessed,
            ]
        )


def figures(totals: Float[np.ndarray, "statistics ..."]) -> dict[str, Float[np.ndarray, "..."]]:
    """The official figures, from 0 to 100, given sums of `Measurements.statistics`."""
    rouge_sum, answerable, answered, rightly_answered, reference_length = totals[:5]
    correct = totals[5 : 5 + ORDERS]
    guessed = totals[5 + ORDERS :]
    scores = {"rouge_l": rouge_sum / np.maximum(answerable, 1)}

    precision_products = np.cumprod((correct + _TINY) / (guessed + _SMALL), axis=0)
    length_ratio = (reference_length + _SMALL) / (guessed[0] + _TINY)
    brevity_penalty = np.exp(np.minimum(0, 1 - length_ratio))
    for n in range(1, ORDERS + 1):
        scores[f"bleu_{n}"] = brevity_penalty * precision_products[n - 1] ** (1 / n)

    positives = answerable + answered
    f1 = 2 * rightly_answered / np.maximum(positives, 1)
    scores["answerability_f1"] = np.where(positives > 0, f1, 1.0)
    return {name: 100 * score for name, score in scores.items()}


def measure(predictions: Sequence[str | None], references: Sequence[Sequence[str]]) -> Measurements:
    """Scores each prediction against the references at the same position.

    A prediction of None is an abstention. A question with no references is unanswerable.
    """
    count = len(predictions)
    if count != len(references):
        raise InputError(f"{count} predictions for {len(references)} references; give one for each")
    rouge = np.full(count, np.nan)
    answered = np.array([not abstains(text) for text in predictions], bool)
    correct = np.zeros((count, ORDERS), np.int64)
    guessed = np.zeros((count, ORDERS), np.int64)
    reference_length = np.zeros(count, np.int64)
    for row, (prediction, texts) in enumerate(zip(predictions, references, strict=True)):
        if answers := _answers(texts):
            rouge[row], bleu = _measure_one(prediction if answered[row] else "", answers)
            correct[row] = bleu.correct
            guessed[row] = bleu.guessed
            reference_length[row] = bleu.reference_length
    return Measurements(rouge, answered, correct, guessed, reference_length)


def rouge_l(prediction: str | None, references: Sequence[str]) -> float:
    """The official ROUGE-L of one answer, from 0 to 1; NaN if the question is unanswerable."""
    answers = _answers(references)
    if not answers:
        return float("nan")
    tokens = _tokens("" if abstains(prediction) else prediction)
    return _rouge_l(tokens, [_tokens(answer) for answer in answers])


def abstains(prediction: str | None) -> bool:
    """Whether a prediction is None, or MS MARCO's "No Answer Present."."""
    return prediction is None or is_no_answer(prediction)


def _answers(references: Sequence[str]) -> tuple[str, ...]:
    """The references, or none if one of them says that there is no answer."""
    texts = (references,) if isinstance(references, str) else tuple(references)
    return () if any(map(is_no_answer, texts)) else texts


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _measure_one(prediction: str, references: tuple[str, ...]) -> tuple[float, _BleuCounts]:
    tokens = _tokens(prediction)
    reference_tokens = [_tokens(reference) for reference in dict.fromkeys(references)]
    return _rouge_l(tokens, reference_tokens), _bleu_counts(tokens, reference_tokens)


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _tokens(text: str) -> Tokens:
    # The official scorer joins tokens and splits them again, so an empty text is one empty token.
    return tuple(" ".join(token.strip().lower() for token in spacy_tokens(text)).split(" "))


def _rouge_l(prediction: Tokens, references: list[Tokens]) -> float:
    """The best precision and the best recall are taken separately, as the official scorer does."""
    if len(references) > _MANY_REFERENCES:
        overlaps = process.cdist([prediction], references, scorer=LCSseq.similarity)[0].tolist()
    else:
        overlaps = [LCSseq.similarity(prediction, reference) for reference in references]
    precision = max(overlaps) / len(prediction)
    if not precision:
        return 0.0
    recall = max(
        overlap / len(reference) for overlap, reference in zip(overlaps, references, strict=True)
    )
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def _bleu_counts(prediction: Tokens, references: list[Tokens]) -> _BleuCounts:
    # Unlike ROUGE-L, BLEU ignores the empty tokens that extra white space gives.
    words = " ".join(prediction).split()
    reference_words = [" ".join(reference).split() for reference in references]
    correct = tuple(_clipped_matches(words, reference_words, n) for n in range(1, ORDERS + 1))
    guessed = tuple(max(0, len(words) - n + 1) for n in range(1, ORDERS + 1))
    lengths = map(len, reference_words)
    closest = min(lengths, key=lambda length: (abs(length - len(words)), length))
    return _BleuCounts(correct, guessed, closest)


def _clipped_matches(words: list[str], references: list[list[str]], n: int) -> int:
    """Counts the n-grams of `words`, each at most as often as any one reference has it."""
    predicted = _ngrams(words, n)
    matches: dict[Tokens, int] = {}
    for reference in references:
        for ngram, count in _ngrams(reference, n).items():
            if ngram in predicted:
                matches[ngram] = max(matches.get(ngram, 0), min(count, predicted[ngram]))
    return sum(matches.values())


def _ngrams(words: list[str], n: int) -> Counter[Tokens]:
    return Counter(zip(*(words[start:] for start in range(n)), strict=False))
