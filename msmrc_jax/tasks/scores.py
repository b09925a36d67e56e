"""What a model made of a question: all that composing an answer needs."""

import dataclasses
import heapq
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from msmrc_jax.answer import Span, in_sentence
from msmrc_jax.example import Example
from msmrc_jax.markup import Context, Shading
from msmrc_jax.text.windows import Passage
from msmrc_jax.text.words import Words

# Passages rank alike if their logits are this close. So many are weighed against each other.
_RIVAL_GAP = 2.0
_MAX_RIVALS = 3


class PieceScores(NamedTuple):
    """A span reader's outputs for a passage's word pieces, which are finer than its words."""

    passage: Passage
    scores: Float[np.ndarray, " pieces"]  # The probability that each belongs to the answer.
    pointer: Float[np.ndarray, "pieces 2"] | None  # The logits of a span's start and of its end.


@dataclasses.dataclass
class PassageScores:
    """A model's scores for one passage.

    Attributes:
        words: The passage's words. Word `i` is `words.text[words.starts[i]:words.ends[i]]`, and
            `words.sentences[i]` is the number of its sentence, from 0.
        word_scores: For each word, the probability that it belongs to the answer.
        confidence: How sure the model is of an answer from this passage, as a logit.
        best_span: The range of words that a pointer or a rationale head chose.
        yes_no: "Yes" or "No", if the model would say that in place of spans.
        yes_no_probabilities: The probabilities of "Yes" and of "No".
        pieces: The finer scores, by which an answer can end inside a word.
    """

    words: Words
    word_scores: Float[np.ndarray, " words"]
    confidence: float
    best_span: tuple[int, int] = (0, 0)
    yes_no: str | None = None
    yes_no_probabilities: tuple[float, float] = (0.0, 0.0)
    pieces: PieceScores | None = None


class Beam(NamedTuple):
    """One answer that a generator's search ended with."""

    ids: list[int]
    score: float  # What the search ranks by: the log probability over a power of the length.
    token_probability: float  # The geometric mean over its tokens.
    finished: bool  # False if the length limit cut it off.


@dataclasses.dataclass
class Scores:
    """A model's scores for one question. Other answers can be composed from them with no model.

    Attributes:
        example: The question and its passages.
        passages: The scores of each passage that was read, by its index in `example`.
        relevance: The ranker's logit for each passage, by the same index. Empty with no ranker.
        warnings: What the user should know about this answer.
        confidence: A generator's confidence in its likeliest answer, as a logit.
        beams: All of the answers that its search ended with, likeliest first.
        has_null_answer: Whether a negative confidence is the model saying that there is no answer.
    """

    example: Example
    passages: dict[int, PassageScores] = dataclasses.field(default_factory=dict)
    relevance: dict[int, float] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    confidence: float | None = None
    beams: Sequence[Beam] = ()
    has_null_answer: bool = False

    def ranking(self) -> list[int]:
        """Returns the indices of the passages that were read, best first."""
        return sorted(self.passages, key=self.merit, reverse=True)

    def merit(self, index: int) -> float:
        """Returns the logit by which a passage that was read is ranked."""
        confidence = self.passages[index].confidence
        if index not in self.relevance:
            return confidence
        if self.has_null_answer and confidence < 0:
            return self.relevance[index] - _RIVAL_GAP  # Behind any rival that holds an answer.
        return self.relevance[index]

    def rivals(self) -> list[int]:
        """Returns the passages that were read and rank alike with the best, which comes first."""
        logits = self.relevance or {index: self.merit(index) for index in self.passages}
        return [index for index in ranking_alike(logits) if index in self.passages]

    def context(self) -> Context:
        """Returns what an answer needs in order to show itself in a notebook."""
        shadings = {
            index: Shading(passage.words.starts, passage.words.ends, passage.word_scores)
            for index, passage in self.passages.items()
        }
        return Context(self.example.question, self.example.passages, shadings)

    def span(self, index: int, first: int, stop: int, score: float | None = None) -> Span:
        """Returns the words `first:stop` of passage `index`, sliced from the caller's text."""
        return self.excerpt(index, *self.passages[index].words.char_range(first, stop), score)

    def excerpt(self, index: int, start: int, end: int, score: float | None = None) -> Span:
        """Returns the characters `start:end` of passage `index`, which must touch a word.

        The span's `score` is by default the mean of its words'.
        """
        passage = self.passages[index]
        words = passage.words
        first, stop = words.word_range(start, end)
        if score is None:
            score = round(statistics.fmean(passage.word_scores[first:stop].tolist()), 4)
        ids = self.example.passage_ids
        metadata = self.example.passage_metadata
        span = Span(
            index,
            start,
            end,
            words.text[start:end],
            score,
            passage_id=ids[index] if ids else None,
            metadata=dict(metadata[index]) if metadata else {},
        )
        return in_sentence(span, words.text, *words.char_range(*words.sentences_over(first, stop)))


def ranking_alike(logits: Mapping[int, float]) -> list[int]:
    """The keys of the highest logit and of the few that come close to it, best first."""
    best = heapq.nlargest(_MAX_RIVALS, logits, key=logits.__getitem__)
    return [index for index in best if logits[index] > logits[best[0]] - _RIVAL_GAP]


def sigmoid(logits: Float[np.ndarray, "*shape"] | float) -> Float[np.ndarray, "*shape"]:
    return np.exp(-np.logaddexp(0.0, -np.asarray(logits, np.float64)))


def logit(probability: float) -> float:
    """The inverse of `sigmoid`, kept finite at 0 and 1."""
    probability = min(max(probability, 1e-6), 1 - 1e-6)
    return math.log(probability / (1 - probability))
