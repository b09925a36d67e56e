"""Puts an answer together from spans of the question and of the best passage, in their order."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from msmrc_jax.answer import Added, Answer, QuestionSpan, Span
from msmrc_jax.config.answering import SpanDecoding
from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.ordered import sentences
from msmrc_jax.tasks.ordered.features import QUESTION, RowWords, question_words, row_words
from msmrc_jax.tasks.scores import PassageScores, Scores, best_pointer_span
from msmrc_jax.tasks.spans import joining
from msmrc_jax.tasks.spans.compose import MultiSpanComposer, deciding_sentence
from msmrc_jax.text.excerpts import FUNCTION_WORDS, whole, wording
from msmrc_jax.text.words import runs, split_words

# Below this confidence, the question's words seldom fit the passage's.
_UNSURE = 0.4


class Pointed(NamedTuple):
    """The words `first:stop` of the question or of the passage."""

    source: int
    first: int
    stop: int
    probability: float  # The geometric mean of its start's and its end's.
    added: str = ""  # The function words before it.


@dataclasses.dataclass
class OrderedScores(PassageScores):
    """A passage's scores, with the spans that the pointers chose."""

    spans: Sequence[Pointed] = ()
    adds_words: bool = False


class OrderedComposer(MultiSpanComposer):
    """Where the pointers take no word of the passage, the multi-span reader's answer stands."""

    def score_passage(self, features: Features, index: int, outputs: list[Row]) -> PassageScores:
        passage = super().score_passage(features, index, outputs)
        assert passage.pieces
        piece_scores = passage.pieces.scores
        window = max(features.windows[index], key=lambda w: piece_scores[w.start : w.stop].sum())
        question = question_words(features, self.tokenizer, self.spec.language)
        sources = (question, row_words(features.passages[index], window))
        row = outputs[window.row]
        spans = point_in_order(row["spans"], sources, row.get("links"))
        if "added" in row:
            spans = _with_added(spans, row["added"], sources)
        return OrderedScores(**vars(passage), spans=spans, adds_words="added" in row)

    def answers(self, batch: Sequence[Scores], settings: SpanDecoding) -> list[Answer]:
        unordered = super().answers(batch, settings)
        pairs = zip(batch, unordered, strict=True)
        return [_answer(scores, settings) or other for scores, other in pairs]

    def tuning_grid(self) -> list[dict[str, Any]]:
        return []


def point_in_order(
    logits: Float[np.ndarray, "tokens 2*spans"],
    sources: Sequence[RowWords],
    links: Float[np.ndarray, "tokens 3*link"] | None = None,
) -> list[Pointed]:
    """Takes each pointer's best span among the unused words, until one prefers the first token."""
    is_free = [np.ones(len(words.keys), bool) for words in sources]
    spans = []
    previous_end = 0
    for pointer in logits.astype(np.float64).T.reshape(-1, 2, len(logits)):
        starts, ends = pointer if links is None else pointer + _linked(links, previous_end)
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
        previous_end = sources[source].last_tokens[stop - 1]
        log_normalizer = np.logaddexp.reduce(np.concatenate(candidates)).sum()
        probability = float(np.exp((total - log_normalizer) / 2))
        offset = sources[source].first_word
        spans.append(Pointed(source, offset + first, offset + stop, probability))
    return spans


def _linked(
    links: Float[np.ndarray, "tokens 3*link"], previous_end: int
) -> Float[np.ndarray, "2 tokens"]:
    queries, *keys = np.split(links, 3, axis=1)
    return np.stack(keys) @ queries[previous_end] / queries.shape[1] ** 0.5


def _with_added(
    spans: list[Pointed], logits: Float[np.ndarray, "tokens 2*phrases"], sources: Sequence[RowWords]
) -> list[Pointed]:
    """Gives each span the phrase that best leads to it from the span before."""
    after, before = np.split(logits, 2, axis=1)
    previous_end = 0
    result = []
    for span in spans:
        words = sources[span.source]
        start = words.first_tokens[span.first - words.first_word]
        phrase = sentences.PHRASES[(after[previous_end] + before[start]).argmax()]
        result.append(span._replace(added=phrase))
        previous_end = words.last_tokens[span.stop - 1 - words.first_word]
    return result


def _answer(scores: Scores, settings: SpanDecoding) -> Answer | None:
    index = scores.ranking()[0]
    passage = scores.passages[index]
    assert isinstance(passage, OrderedScores)
    if passage.yes_no:
        return None
    quotes = _quotes(scores, index, passage.spans)
    if passage.adds_words:
        quotes = _without_restated_question(_without_repeats(quotes))
    parts = _parts(quotes)
    if passage.adds_words:
        # A trimmed span is cut anew, so that it still knows its sentence.
        parts = [
            scores.excerpt(index, p.start, p.end, p.score) if isinstance(p, Span) else p
            for p in sentences.mended(parts)
        ]
    is_sentence = passage.adds_words and (scores.example.style or settings.style) != "short"
    quoted = {term for span in _spans(parts) for term in wording(span.text)}
    if is_sentence and quoted <= FUNCTION_WORDS.union(wording(scores.example.question)):
        return _best_sentence(scores, index)
    if not quoted:
        return None
    lengths = [len(quote.span.text) for quote in quotes]
    confidence = float(np.average([quote.span.score for quote in quotes], weights=lengths))
    if is_sentence:
        if confidence < _UNSURE and any(isinstance(part, QuestionSpan) for part in parts):
            parts = _own_sentences(scores, index, _spans(parts)) or parts
        parts = sentences.as_sentence(parts, passage.words.text)
    text = joining.joined(sentences.spelt(parts), as_list=False).rstrip(",;:")
    return Answer(text, spans=_spans(parts), parts=tuple(parts), confidence=confidence)


def _spans(parts: Sequence[sentences.Part]) -> tuple[Span, ...]:
    """As from any reader, these are in the passage's order."""
    return tuple(sorted((p for p in parts if isinstance(p, Span)), key=lambda span: span.start))


def _own_sentences(scores: Scores, index: int, spans: Sequence[Span]) -> list[sentences.Part]:
    """The passage's sentences that hold these spans, if the spans are most of them."""
    words = scores.passages[index].words
    first, stop = words.word_range(spans[0].start, spans[-1].end)
    quote = scores.span(index, *words.sentences_over(first, stop))
    return [quote] if 2 * sum(len(span.text) for span in spans) > len(quote.text) else []


def _best_sentence(scores: Scores, index: int) -> Answer:
    sentence, probability = deciding_sentence(scores, index)
    confidence = probability * float(scores.passages[index].word_scores.max())
    return Answer(sentence.text, spans=(sentence,), parts=(sentence,), confidence=confidence)


class _Quote(NamedTuple):
    added: str
    span: Span | QuestionSpan


def _parts(quotes: list[_Quote]) -> list[sentences.Part]:
    parts: list[sentences.Part] = []
    for added, span in quotes:
        # A sentence may open with an article or "there is", but not with a comma or a verb.
        fits = added and (parts or added in sentences.OPENINGS)
        parts += [Added(added, "words"), span] if fits else [span]
    return parts


def _quotes(scores: Scores, index: int, all_pointed: Sequence[Pointed]) -> list[_Quote]:
    """The spans as whole values."""
    quotes: list[_Quote] = []
    for pointed in all_pointed:
        quote = _Quote(pointed.added, _part(scores, index, pointed))
        if quotes and _touch(quotes[-1].span, quote.span):
            # They may be two halves of one value, which no space must part.
            added, before = quotes.pop()
            start, end = min(before.start, quote.span.start), max(before.end, quote.span.end)
            quote = _Quote(added, _excerpt(scores, index, pointed, start, end))
        text = quote.span.text
        # Punctuation may only follow a word.
        follows_word = bool(quotes) and quotes[-1].span.text[-1] not in ".,;:!?"
        if wording(text) or follows_word:
            quotes.append(quote)
    return quotes


def _without_repeats(all_quotes: list[_Quote]) -> list[_Quote]:
    """Drops a span that an earlier one holds, or that the next one opens with."""
    quotes: list[_Quote] = []
    for quote in all_quotes:
        if any(sentences.repeats(quote.span.text, other.span.text) for other in quotes):
            continue
        if quotes and sentences.opens(quotes[-1].span.text, quote.span.text):
            quotes[-1] = quote._replace(added=quotes[-1].added)
        else:
            quotes.append(quote)
    return quotes


def _without_restated_question(quotes: list[_Quote]) -> list[_Quote]:
    """Drops a span of the question that the passage's mostly repeat, unless it is a subject."""
    said = {term for _, span in quotes if isinstance(span, Span) for term in wording(span.text)}
    kept = []
    for quote, following in itertools.zip_longest(quotes, quotes[1:]):
        content = set(wording(quote.span.text)) - FUNCTION_WORDS
        is_subject = following and following.added not in ("", ",")
        if isinstance(quote.span, Span) or is_subject or 2 * len(content & said) <= len(content):
            kept.append(quote)
    return kept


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
