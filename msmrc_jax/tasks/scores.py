"""What a model made of a question, and what those scores say about a choice of words."""

import dataclasses
import heapq
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from msmrc_jax.answer import Span, in_sentence
from msmrc_jax.example import Example
from msmrc_jax.markup import Context, Shading
from msmrc_jax.text.excerpts import FUNCTION_WORDS
from msmrc_jax.text.windows import Passage
from msmrc_jax.text.words import Words, runs

# Passages rank alike if their logits are this close. So many are weighed against each other.
_RIVAL_GAP = 2.0
_MAX_RIVALS = 3
# A choice of this share of a passage's words needs one word with this score.
_WHOLE_PASSAGE = 0.8
_SURE = 0.6
_LONG_SPAN = 128  # In pieces.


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
        wants_long: Whether the model was asked for the long style.
    """

    example: Example
    passages: dict[int, PassageScores] = dataclasses.field(default_factory=dict)
    relevance: dict[int, float] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    confidence: float | None = None
    beams: Sequence[Beam] = ()
    has_null_answer: bool = False
    wants_long: bool = False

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

    def passage_logits(self) -> dict[int, float]:
        """Returns the ranker's logit for each passage, or with no ranker, the reader's."""
        return self.relevance or {index: self.merit(index) for index in self.passages}

    def rivals(self) -> list[int]:
        """Returns the passages that were read and rank alike with the best, which comes first."""
        return [index for index in ranking_alike(self.passage_logits()) if index in self.passages]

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


def with_pointer(passage: PassageScores, weight: float) -> PassageScores:
    """Mixes the pointer's probability that a piece is in the answer into that piece's score."""
    pieces = passage.pieces
    if pieces is None or pieces.pointer is None:
        return passage
    mixed = (1 - weight) * pieces.scores + weight * in_span_probabilities(pieces.pointer)
    return dataclasses.replace(
        passage, word_scores=pieces.passage.word_means(mixed), pieces=pieces._replace(scores=mixed)
    )


def in_span_probabilities(
    logits: Float[np.ndarray, "pieces 2"], max_length: int = _LONG_SPAN
) -> Float[np.ndarray, " pieces"]:
    """A piece is in the span if that starts at or before it, and ends at or after it.

    A span from one mention of an answer to another is no answer, so the shorter spans share the
    probability of those over `max_length`, unless the pointer is sure of a long one.
    """
    logits = logits.astype(np.float64)
    starts, ends = np.exp(logits - np.logaddexp.reduce(logits)).T
    any_span = np.cumsum(starts) @ ends
    band = np.ones(min(max_length, len(starts)))
    starting = starts * np.convolve(ends, band)[len(band) - 1 :]
    ending = ends * np.convolve(starts, band)[: len(ends)]
    if len(starts) <= max_length or starting.sum() <= any_span / 10:
        return np.cumsum(starts) * np.cumsum(ends[::-1])[::-1]
    return (np.cumsum(starting - ending) + ending).clip(0) * any_span / starting.sum()


def best_pointer_span(
    logits: Float[np.ndarray, "tokens 2"], max_length: int
) -> tuple[int, int, float]:
    """Returns `(first, stop, sum)` for the span with the highest sum of start and end logit.

    It has at most `max_length` tokens. Ties go to the earliest, then the shortest. The passage must
    not be empty.
    """
    start_logits, end_logits = logits.astype(np.float64).T
    if max_length >= len(logits):
        best_ends = np.maximum.accumulate(end_logits[::-1])[::-1]
    else:
        padded_ends = np.concatenate([end_logits, np.full(max_length - 1, -np.inf)])
        best_ends = np.lib.stride_tricks.sliding_window_view(padded_ends, max_length).max(axis=1)
    first = int(np.argmax(start_logits + best_ends))
    last = first + int(end_logits[first : first + max_length].argmax())
    return first, last + 1, float(start_logits[first] + end_logits[last])


def marked(passage: PassageScores, ranges: Sequence[tuple[int, int]]) -> Bool[np.ndarray, " words"]:
    mask = np.zeros(len(passage.words), bool)
    for first, stop in ranges:
        mask[first:stop] = True
    return mask


def expected_overlap(passage: PassageScores, ranges: Sequence[tuple[int, int]]) -> float:
    """The F1 of these words against the answer, with the word scores taken as probabilities.

    Another mention of the same words is no rival, and its scores count for them.
    """
    scores = passage.word_scores.copy()
    keys = passage.words.keys
    is_chosen = marked(passage, ranges)
    for first, stop in ranges:
        for other in (index for index, key in enumerate(keys) if key == keys[first]):
            mention = slice(other, other + stop - first)
            if keys[mention] == keys[first:stop] and not is_chosen[mention].any():
                scores[first:stop] = np.minimum(scores[first:stop] + scores[mention], 1)
                scores[mention] = 0
    chosen = scores[is_chosen]
    total = len(chosen) + scores.sum()
    return float(2 * chosen.sum() / total) if total else 0.0


def is_guess(passage: PassageScores, ranges: Sequence[tuple[int, int]]) -> bool:
    """Whether these words are about the whole passage, from a model that is sure of none."""
    if list(ranges) == [passage.best_span]:  # A pointer chose both ends, within a length limit.
        return False
    chosen = passage.word_scores[marked(passage, ranges)]
    return len(chosen) >= _WHOLE_PASSAGE * len(passage.words) and chosen.max() < _SURE


def peak(passage: PassageScores, is_free: Bool[np.ndarray, " words"]) -> tuple[int, int] | None:
    """The best of the free words, with those around it in its sentence that stand out too."""
    words = passage.words
    can_lead = is_free & np.array([any(map(str.isalnum, key)) for key in words.keys])
    if not can_lead.any():
        return None
    scores = passage.word_scores
    weights = [0.5 if key in FUNCTION_WORDS else 1.0 for key in words.keys]
    best = int(np.where(can_lead, scores * weights, -np.inf).argmax())
    stands_out = scores > (scores[best] + np.median(scores[is_free])) / 2
    in_peak = is_free & stands_out & (words.sentences == words.sentences[best])
    in_peak[best] = True
    return next((first, stop) for first, stop in runs(in_peak) if first <= best < stop)
