"""Puts an answer together from spans of the question and of the best passage, in their order."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from msmrc_jax.answer import Answer, QuestionSpan, Span
from msmrc_jax.config.answering import SpanDecoding
from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.ordered.features import QUESTION, RowWords, question_words, row_words
from msmrc_jax.tasks.scores import PassageScores, Scores, best_pointer_span
from msmrc_jax.tasks.spans import joining
from msmrc_jax.tasks.spans.compose import MultiSpanComposer
from msmrc_jax.text.excerpts import whole, wording
from msmrc_jax.text.words import runs, split_words


class Pointed(NamedTuple):
    """The words `first:stop` of the question or of the passage."""

    source: int
    first: int
    stop: int
    probability: float  # The geometric mean of its start's and its end's.


@dataclasses.dataclass
class OrderedScores(PassageScores):
    """A passage's scores, with the spans that the pointers chose."""

    spans: Sequence[Pointed] = ()


class OrderedComposer(MultiSpanComposer):
    """Where the pointers take no word of the passage, the multi-span reader's answer stands."""

    def score_passage(self, features: Features, index: int, outputs: list[Row]) -> PassageScores:
        passage = super().score_passage(features, index, outputs)
        assert passage.pieces
        piece_scores = passage.pieces.scores
        window = max(features.windows[index], key=lambda w: piece_scores[w.start : w.stop].sum())
        question = question_words(features, self.tokenizer, self.spec.language)
        sources = (question, row_words(features.passages[index], window))
        spans = point_in_order(outputs[window.row]["spans"], sources)
        return OrderedScores(**vars(passage), spans=spans)

    def answers(self, batch: Sequence[Scores], settings: SpanDecoding) -> list[Answer]:
        unordered = super().answers(batch, settings)
        return [_answer(scores) or other for scores, other in zip(batch, unordered, strict=True)]

    def tuning_grid(self) -> list[dict[str, Any]]:
        return []


def point_in_order(
    logits: Float[np.ndarray, "tokens 2*spans"], sources: Sequence[RowWords]
) -> list[Pointed]:
    """Takes each pointer's best span among the unused words, until one prefers the first token."""
    is_free = [np.ones(len(words.keys), bool) for words in sources]
    spans = []
    for starts, ends in logits.astype(np.float64).T.reshape(-1, 2, len(logits)):
        options = []
        candidates = [[(starts[0], ends[0])]]  # The logits that the softmax is over.
        for source, words in enumerate(sources):
            word_logits = np.stack([starts[words.first_tokens], ends[words.last_tokens]], axis=1)
            for offset, end in runs(is_free[source]):
                first, stop, total = best_pointer_span(word_logits[offset:end], max_length=end)
                options.append((total, source, offset + first, offset + stop))
                candidates.append(word_logits[offset:end].tolist())
        best = max(options, key=lambda option: option[0], default=None)
        if best is None or best[0] <= starts[0] + ends[0]:
            break
        total, source, first, stop = best
        is_free[source][first:stop] = False
        log_normalizer = np.logaddexp.reduce(np.concatenate(candidates)).sum()
        probability = float(np.exp((total - log_normalizer) / 2))
        offset = sources[source].first_word
        spans.append(Pointed(source, offset + first, offset + stop, probability))
    return spans


def _answer(scores: Scores) -> Answer | None:
    index = scores.ranking()[0]
    passage = scores.passages[index]
    assert isinstance(passage, OrderedScores)
    if passage.yes_no:
        return None
    parts: list[Span | QuestionSpan] = []
    for pointed in passage.spans:
        part = _part(scores, index, pointed)
        if parts and _touch(parts[-1], part):
            # They may be two halves of one value, which no space must part.
            before = parts.pop()
            start, end = min(before.start, part.start), max(before.end, part.end)
            part = _excerpt(scores, index, pointed, start, end)
        # Punctuation may only follow a word.
        follows_word = bool(parts) and parts[-1].text[-1] not in ".,;:!?"
        if wording(part.text) or follows_word:
            parts.append(part)
    # As from any reader, `spans` are in the passage's order.
    spans = sorted((part for part in parts if isinstance(part, Span)), key=lambda span: span.start)
    if not any(wording(span.text) for span in spans):
        return None
    text = joining.joined(parts, as_list=False).rstrip(",;:")
    lengths = [len(part.text) for part in parts]
    confidence = float(np.average([part.score for part in parts], weights=lengths))
    return Answer(text, spans=tuple(spans), parts=tuple(parts), confidence=confidence)


def _part(scores: Scores, index: int, pointed: Pointed) -> Span | QuestionSpan:
    words = scores.passages[index].words
    if pointed.source == QUESTION:
        words = split_words(scores.example.question, words.language)
    start, end = words.char_range(pointed.first, pointed.stop)
    if wording(words.text[start:end]):
        start, end = whole(words.text, start, end)
    return _excerpt(scores, index, pointed, start, end)


def _excerpt(
    scores: Scores, index: int, pointed: Pointed, start: int, end: int
) -> Span | QuestionSpan:
    score = round(pointed.probability, 4)
    if pointed.source == QUESTION:
        return QuestionSpan(start, end, scores.example.question[start:end], score)
    return scores.excerpt(index, start, end, score)


def _touch(before: Span | QuestionSpan, after: Span | QuestionSpan) -> bool:
    return before.source == after.source and after.start <= before.end and before.start < after.end
