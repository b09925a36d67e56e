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
    """A model's scores for one passage.

    Attributes:
        words: The passage's words. Word `i` is `words.text[words.starts[i]:words.ends[i]]`, and
            `words.sentences[i]` is the number of its sentence, from 0.
        word_scores: For each word, the probability that it belongs to the answer.
        confidence: How sure the model is of an answer from this passage, as a logit.
        best_span: The range of words that a pointer or a rationale head chose.
        yes_no: "Yes" or "No", if the model would say that in place of spans.
    """

    words: Words
    word_scores: Float[np.ndarray, " words"]
    confidence: float
    best_span: tuple[int, int] = (0, 0)
    yes_no: str | None = None


@dataclasses.dataclass
class Scores:
    """A model's scores for one question. Other answers can be composed from them with no model.

    Attributes:
        example: The question and its passages.
        passages: The scores of each passage that was read, by its index in `example`.
        relevance: The ranker's logit for each passage, by the same index. Empty with no ranker.
        warnings: What the user should know about this answer.
        generated: A generator's token ids.
        confidence: A generator's confidence in them, as a logit.
    """

    example: Example
    passages: dict[int, PassageScores] = dataclasses.field(default_factory=dict)
    relevance: dict[int, float] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    generated: Sequence[int] = ()
    confidence: float | None = None

    def ranking(self) -> list[int]:
        """Returns the indices of the passages that were read, best first."""

        def merit(index: int) -> float:
            return self.relevance.get(index, self.passages[index].confidence)

        return sorted(self.passages, key=merit, reverse=True)

    def context(self) -> Context:
        """Returns what an answer needs in order to show itself in a notebook."""
        shadings = {
            index: Shading(passage.words.starts, passage.words.ends, passage.word_scores)
            for index, passage in self.passages.items()
        }
        return Context(self.example.question, self.example.passages, shadings)

    def span(self, index: int, first: int, stop: int) -> Span:
        """Returns the words `first:stop` of passage `index`, sliced from the caller's text."""
        passage = self.passages[index]
        start, end = passage.words.char_range(first, stop)
        score = round(float(passage.word_scores[first:stop].mean()), 4)
        passage_id = self.example.passage_ids[index] if self.example.passage_ids else None
        return Span(index, start, end, passage.words.text[start:end], score, passage_id)


def sigmoid(logits: Float[np.ndarray, "*shape"] | float) -> Float[np.ndarray, "*shape"]:
    return np.exp(-np.logaddexp(0.0, -np.asarray(logits, np.float64)))


def logit(probability: float) -> float:
    """The inverse of `sigmoid`, kept finite at 0 and 1."""
    probability = min(max(probability, 1e-6), 1 - 1e-6)
    return float(np.log(probability / (1 - probability)))
