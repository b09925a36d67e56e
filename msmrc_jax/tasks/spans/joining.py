"""Joins the words that a composer chose into clean text, whose every word is in a span."""

from collections.abc import Mapping, Sequence

import numpy as np
import regex

from msmrc_jax.answer import QuestionSpan, Span
from msmrc_jax.config.answering import SpanDecoding
from msmrc_jax.tasks.scores import PassageScores, Scores
from msmrc_jax.tasks.spans import coherence
from msmrc_jax.text.excerpts import Brackets, whole, wording
from msmrc_jax.text.words import UNSPACED, Range

# What joins or ends a text, and can't open or close an answer unless it is part of a value.
_DANGLING = " \t\r\n\xa0,;:|，、；：-–—"
_SEPARATORS = (",", ";", "，", "、")
_CHINESE_OR_JAPANESE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]")
_STOPS = (".", "!", "?", "。")
_CONJUNCTIONS = ("and", "or", "&")
_PREDICATE = regex.compile(r"(?:is|are|was|were|has|have|had|can|will|must)\b")
# Words at the ends of an answer that only lead to what was left out.
_LOOSE_START = regex.compile(r"\A(?:and|or) +")
_LOOSE_END = regex.compile(r"(?r)(?:[ ,]* (?:and|or|of|the))+\Z")


def clean_spans(
    scores: Scores, chosen: Mapping[int, list[Range]], settings: SpanDecoding
) -> list[Span]:
    """Returns the spans of an answer. `chosen` has ranges of words for each passage, best first.

    There are no spans if the words were only punctuation.
    """
    spans: list[Span] = []
    for index, ranges in chosen.items():
        passage = scores.passages[index]
        text = passage.words.text
        brackets = Brackets(text)
        pointed = [_pointed_characters(passage, *words) for words in ranges]
        excerpts = [clean for excerpt in pointed if (clean := _cleaned(text, excerpt, brackets))]
        cited = [set(wording(span.text)) for span in spans]
        answer = coherence.one_answer(passage, excerpts, settings)
        is_pointed = ranges == [passage.best_span]  # A pointer meant both its ends.
        for excerpt in answer:
            start, end = excerpt
            if excerpt == answer[0] and not is_pointed:
                start = end - len(_LOOSE_START.sub("", text[start:end]))
            if excerpt == answer[-1] and not is_pointed:
                end = start + len(_LOOSE_END.sub("", text[start:end]))
            terms = set(wording(text[start:end])) if cited else set()
            if not any(terms <= better or better <= terms for better in cited):
                spans.append(scores.excerpt(index, start, end))
        # A full stop that the model chose on its own may still end the answer.
        if spans and pointed and len(chosen) == 1 and not spans[-1].text.endswith(_STOPS):
            start, end = pointed[-1]
            if text[start:end] in _STOPS and start >= spans[-1].end:
                spans.append(scores.excerpt(index, start, end))
    return spans


def joined(spans: Sequence[Span | QuestionSpan], as_list: bool) -> str:
    """Returns the spans' texts with spaces between them. `as_list` adds commas where none stand."""
    text = ""
    for span in spans:
        if text and not span.text.startswith(_SEPARATORS) and span.text not in _STOPS:
            needs_comma = as_list and not _are_separated(text, span.text)
            text += _gap(text, span.text, needs_comma)
        text += span.text
    return text


def _are_separated(before: str, after: str) -> bool:
    """Whether a mark or a conjunction already stands between two spans, or they are a clause."""
    neighbours = before.split()[-1:] + after.split()[:1]
    has_conjunction = any(word in _CONJUNCTIONS for word in neighbours)
    goes_on = _PREDICATE.match(after) is not None
    return has_conjunction or goes_on or before.endswith(_SEPARATORS + _STOPS)


def _gap(before: str, after: str, needs_comma: bool) -> str:
    """What stands between two spans. Beside a script that has no spaces, that is no space."""
    neighbours = before[-1] + after[:1]
    if not UNSPACED.search(neighbours):
        return ", " if needs_comma else " "
    if not needs_comma:
        return ""
    # Thai and its neighbours list with spaces.
    return "、" if _CHINESE_OR_JAPANESE.search(neighbours) else " "


def _pointed_characters(passage: PassageScores, first: int, stop: int) -> Range:
    """The part of these words that the model points at, such as the year in "1987.[4"."""
    start, end = passage.words.char_range(first, stop)
    if passage.pieces is None:
        return start, end
    tokenized = passage.pieces.passage
    strong = []
    for word in (first, stop - 1):
        piece_scores = passage.pieces.scores[tokenized.first[word] : tokenized.stop[word]]
        strong += list(
            tokenized.first[word] + np.flatnonzero(piece_scores >= piece_scores.max() / 2)
        )
    low = max(start, int(tokenized.pieces.starts[strong[0]]))
    high = min(end, int(tokenized.pieces.ends[strong[-1]]))
    return (low, high) if low < high else (start, end)


def _cleaned(text: str, excerpt: Range, brackets: Brackets) -> Range | None:
    """Trims an excerpt's stray marks, and widens it to whole values. None if nothing is left."""
    start, end = excerpt
    previous = None
    while (start, end) != previous:
        previous = start, end
        start = end - len(text[start:end].lstrip(_DANGLING + ".!?…。"))
        end = start + len(text[start:end].rstrip(_DANGLING))
        start, end = brackets.balanced(start, end)
    return whole(text, start, end) if wording(text[start:end]) else None
