"""What a model made of a question: all that composing an answer needs."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from msmrc_jax.answer import Span
from msmrc_jax.example import Example
from msmrc_jax.markup import Context, Shading
from msmrc_jax.text.words import Words


@dataclasses.dataclass
class PassageScores:
    """A model's scores for one passage. `confidence` is a logit, and `best_span` counts words."""

    words: Words
    word_scores: Float[np.ndarray, " words"]
    confidence: float
    best_span: tuple[int, int] = (0, 0)
    yes_no: str | None = None


@dataclasses.dataclass
class Scores:
    """A model's scores for one question. Other answers can be composed from them with no model.

    `passages` and `relevance` are keyed by the caller's index of a passage.
    """

    example: Example
    passages: dict[int, PassageScores] = dataclasses.field(default_factory=dict)
    relevance: dict[int, float] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    # A generator's token ids, and its confidence in them as a logit.
    generated: Sequence[int] = ()
    confidence: float | None = None

    def ranking(self) -> list[int]:
        """The passages that were read, best first."""
        return sorted(
            self.passages, key=lambda i: -self.relevance.get(i, self.passages[i].confidence)
        )

    def context(self) -> Context:
        """What an answer needs in order to show itself in a notebook."""
        shadings = {
            index: Shading(passage.words.starts, passage.words.ends, passage.word_scores)
            for index, passage in self.passages.items()
        }
        return Context(self.example.question, self.example.passages, shadings)

    def span(self, index: int, first: int, stop: int) -> Span:
        """The words `first:stop` of passage `index`, sliced from the caller's text."""
        passage = self.passages[index]
        start, end = passage.words.char_range(first, stop)
        score = round(float(passage.word_scores[first:stop].mean()), 4)
        passage_id = self.example.passage_ids[index] if self.example.passage_ids else None
        return Span(index, start, end, passage.words.text[start:end], score, passage_id)


def sigmoid(logits: Float[np.ndarray, "*shape"] | float) -> Float[np.ndarray, "*shape"]:
    return np.exp(-np.logaddexp(0.0, -np.asarray(logits, np.float64)))


def logit(probability: float) -> float:
    probability = min(max(probability, 1e-6), 1 - 1e-6)
    return float(np.log(probability / (1 - probability)))
