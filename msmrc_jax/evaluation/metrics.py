"""MS MARCO's official ROUGE-L, BLEU and answerability F1, kept for each example."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rapidfuzz.distance import LCSseq

from msmrc_jax.errors import InputError
from msmrc_jax.example import is_no_answer
from msmrc_jax.text.words import spacy_tokens

BETA = 1.2
ORDERS = 4
# The official scorer's guards against dividing by zero, which are part of its figures.
_TINY, _SMALL = 1e-15, 1e-9

Tokens = tuple[str, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Measurements:
    """One row for each example, from which the figures of any subset follow."""

    rouge_l: NDArray[np.float64]  # from 0 to 1; NaN where unanswerable
    answered: NDArray[np.bool_]
    correct: NDArray[np.int64]  # [examples, ORDERS] clipped n-gram matches; 0 where unanswerable
    guessed: NDArray[np.int64]  # [examples, ORDERS] n-grams in the prediction
    reference_length: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.rouge_l)

    @property
    def answerable(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.rouge_l)

    def take(self, indices: ArrayLike) -> "Measurements":
        """The rows at some positions, or under a boolean mask."""
        chosen = np.asarray(indices)
        chosen = chosen if chosen.dtype == bool else chosen.astype(np.intp)
        return Measurements(**{name: rows[chosen] for name, rows in vars(self).items()})

    def summary(self) -> dict[str, Any]:
        """Figures from 0 to 100. ROUGE-L and BLEU are 0 when nothing is `answerable`."""
        scores = {name: float(x) for name, x in figures(self.statistics().sum(axis=0)).items()}
        return scores | {"count": len(self), "answerable": int(self.answerable.sum())}

    def statistics(self) -> NDArray[np.float64]:
        """A matrix whose column sums are all that `figures` needs."""
        flags = [self.answerable, self.answered, self.answerable & self.answered]
        return np.column_stack(
            [np.nan_to_num(self.rouge_l), *flags, self.reference_length, self.correct, self.guessed]
        )


def figures(totals: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """The official figures from summed statistics, which lie along the first axis."""
    rouge, answerable, answered, both, reference_length = totals[:5]
    correct, guessed = totals[5 : 5 + ORDERS], totals[5 + ORDERS :]
    precisions = np.cumprod((correct + _TINY) / (guessed + _SMALL), axis=0)
    brevity = np.exp(np.minimum(0, 1 - (reference_length + _SMALL) / (guessed[0] + _TINY)))
    positives = answerable + answered
    scores = {
        "rouge_l": rouge / np.maximum(answerable, 1),
        **{f"bleu_{n}": brevity * precisions[n - 1] ** (1 / n) for n in range(1, ORDERS + 1)},
        "answerability_f1": np.where(positives > 0, 2 * both / np.maximum(positives, 1), 1.0),
    }
    return {name: 100 * score for name, score in scores.items()}


def measure(predictions: Sequence[str | None], references: Sequence[Sequence[str]]) -> Measurements:
    """Scores by position. None is an abstention, and no references means unanswerable."""
    count = len(predictions)
    if count != len(references):
        raise InputError(f"{count} predictions for {len(references)} references; give one for each")
    rouge = np.full(count, np.nan)
    answered = np.array([not abstains(text) for text in predictions], bool)
    counts = np.zeros((count, 2 * ORDERS + 1), np.int64)
    for row, (prediction, texts) in enumerate(zip(predictions, references, strict=True)):
        if answers := _answers(texts):
            rouge[row], counts[row] = _measure_one(prediction if answered[row] else "", answers)
    return Measurements(rouge, answered, counts[:, :ORDERS], counts[:, ORDERS:-1], counts[:, -1])


def rouge_l(prediction: str | None, references: Sequence[str]) -> float:
    """The official ROUGE-L of one answer, from 0 to 1; NaN if the question is unanswerable."""
    answers = _answers(references)
    if not answers:
        return float("nan")
    return _rouge_l(_tokens("" if abstains(prediction) else prediction), answers)


def abstains(prediction: str | None) -> bool:
    return prediction is None or is_no_answer(prediction)


def _answers(references: Sequence[str]) -> tuple[str, ...]:
    texts = (references,) if isinstance(references, str) else tuple(references)
    return () if any(map(is_no_answer, texts)) else texts


# A sweep scores the same references, and mostly the same predictions, again and again.
@functools.lru_cache(maxsize=1 << 16)
def _measure_one(prediction: str, references: tuple[str, ...]) -> tuple[float, tuple[int, ...]]:
    tokens = _tokens(prediction)
    return _rouge_l(tokens, references), _bleu_counts(tokens, references)


@functools.lru_cache(maxsize=1 << 16)
def _tokens(text: str) -> Tokens:
    # The official scorer joins tokens and splits them again, so no text is one empty token.
    return tuple(" ".join(token.strip().lower() for token in spacy_tokens(text)).split(" "))


def _rouge_l(tokens: Tokens, references: tuple[str, ...]) -> float:
    targets = [_tokens(reference) for reference in references]
    common = [LCSseq.similarity(tokens, target) for target in targets]
    precision = max(common) / len(tokens)
    recall = max(length / len(target) for length, target in zip(common, targets, strict=True))
    if not precision:
        return 0.0
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def _bleu_counts(tokens: Tokens, references: tuple[str, ...]) -> tuple[int, ...]:
    words = " ".join(tokens).split()
    targets = [" ".join(_tokens(reference)).split() for reference in references]
    correct = []
    for n in range(1, ORDERS + 1):
        allowed = functools.reduce(Counter.__or__, (_ngrams(target, n) for target in targets))
        correct.append((_ngrams(words, n) & allowed).total())
    guessed = [max(0, len(words) - n) for n in range(ORDERS)]
    closest = min(map(len, targets), key=lambda length: (abs(length - len(words)), length))
    return (*correct, *guessed, closest)


def _ngrams(words: list[str], n: int) -> Counter[Tokens]:
    return Counter(zip(*(words[start:] for start in range(n)), strict=False))
