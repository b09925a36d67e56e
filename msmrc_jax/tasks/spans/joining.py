"""Joins the words that a composer chose into clean text, whose every word is in a span."""

from collections.abc import Mapping, Sequence

import numpy as np
import regex

from msmrc_jax.answer import QuestionSpan, Span
from msmrc_jax.tasks.scores import PassageScores, Scores
from msmrc_jax.text.words import UNSPACED, Brackets, Range

# A letter, a digit or a symbol: what an answer needs at least one of.
CONTENT = regex.compile(r"[\p{L}\p{N}\p{S}--[`|]]", regex.V1)
_TERM = regex.compile(r"[\p{L}\p{N}\p{M}]+|\p{S}")
# A span never ends inside one of these: a number with its sign, a run of letters, or a glyph.
_UNIT = regex.compile(r"(?:^[-−.](?=\d))?(?:[\p{L}\p{N}\p{M}]|(?<=\d)[.,](?=\d))+|\X")
# Marks that join or end, but not the start of "-5", ".5" or ".NET".
_DANGLING_START = regex.compile(
    r"(?:[\s,;:!?…|，。、；：]|[-–—./]+(?![\p{L}\p{N}])|[-–—](?=\p{L}))*"
)
_DANGLING_END = regex.compile(r"(?r)[\s,;:|，、；：\-–—/]*\Z")
_SEPARATORS = (",", ";", "，", "、")
_CHINESE_OR_JAPANESE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]")
_STOPS = (".", "!", "?", "。")
_CONJUNCTIONS = ("and", "or", "&")
_MAX_GAP_IN_ITEM = 2  # In words, such as "of the".


def clean_spans(scores: Scores, chosen: Mapping[int, list[Range]]) -> list[Span]:
    """Returns the spans of an answer. `chosen` has ranges of words for each passage, best first.

    There are no spans if the words were only punctuation.
    """
    spans: list[Span] = []
    for index, ranges in chosen.items():
        text = scores.passages[index].words.text
        cited_terms = [_terms(span.text) for span in spans if CONTENT.search(span.text)]
        for start, end in _balanced_excerpts(scores.passages[index], ranges):
            previous = spans[-1].text if spans else ""
            start, end = _trimmed(text, start, end, previous)
            excerpt = text[start:end]
            if excerpt and not _is_repeat(excerpt, previous, cited_terms):
                spans.append(scores.excerpt(index, start, end))
    return _without_dangling_end(scores, spans)


def list_items(passage: PassageScores, ranges: list[Range]) -> list[Range]:
    """Merges ranges of words that are parts of one item, so that no comma is put between them.

    They are if only a word or two was skipped, and no mark or conjunction stands at the gap.
    """
    items: list[Range] = []
    for first, stop in ranges:
        if items and 0 <= first - items[-1][1] <= _MAX_GAP_IN_ITEM:
            gap_with_neighbours = passage.words.keys[items[-1][1] - 1 : first + 1]
            if all(word.isalnum() and word not in _CONJUNCTIONS for word in gap_with_neighbours):
                first = items.pop()[0]
        items.append((first, stop))
    return items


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
    """Whether a mark or a conjunction already stands between two items of a list."""
    neighbours = before.split()[-1:] + after.split()[:1]
    has_conjunction = any(word in _CONJUNCTIONS for word in neighbours)
    return has_conjunction or before.endswith(_SEPARATORS + _STOPS)


def _gap(before: str, after: str, needs_comma: bool) -> str:
    """What stands between two spans. Beside a script that has no spaces, that is no space."""
    neighbours = before[-1] + after[:1]
    if not UNSPACED.search(neighbours):
        return ", " if needs_comma else " "
    if not needs_comma:
        return ""
    # Thai and its neighbours list with spaces.
    return "、" if _CHINESE_OR_JAPANESE.search(neighbours) else " "


def _balanced_excerpts(passage: PassageScores, ranges: list[Range]) -> list[Range]:
    """The characters of each range of words, in order, with no overlap and no stray bracket."""
    brackets = Brackets(passage.words.text)
    merged: list[Range] = []
    for first, stop in ranges:
        pointed = _pointed_characters(passage, first)
        if stop - first > 1:
            pointed = pointed[0], _pointed_characters(passage, stop - 1)[1]
        for start, end in brackets.balanced(*pointed):
            while merged and start < merged[-1][1] and end > merged[-1][0]:
                earlier_start, earlier_end = merged.pop()
                start = min(start, earlier_start)
                end = max(end, earlier_end)
            merged.append((start, end))
    return merged


def _pointed_characters(passage: PassageScores, word: int) -> Range:
    """The part of a word that the model points at, such as the year in "1987.[4"."""
    start, end = passage.words.char_range(word, word + 1)
    text = passage.words.text[start:end]
    if passage.pieces is None or text.isalnum() or len(text) == 1:
        return start, end
    tokenized = passage.pieces.passage
    in_word = np.arange(tokenized.first[word], tokenized.stop[word])
    piece_scores = passage.pieces.scores[in_word]
    strong = in_word[piece_scores >= piece_scores.max() / 2]
    low = tokenized.pieces.starts[strong[0]] - start
    high = tokenized.pieces.ends[strong[-1]] - start
    units = [unit for unit in _UNIT.finditer(text) if unit.end() > low and unit.start() < high]
    return (start + units[0].start(), start + units[-1].end()) if units else (start, end)


def _trimmed(text: str, start: int, end: int, previous: str) -> Range:
    """Drops the punctuation with which an excerpt can't follow the span `previous`."""
    excerpt = text[start:end].rstrip()
    mark = excerpt.lstrip()[:1]
    at_mark = start + excerpt.index(mark)
    can_take_mark = bool(previous) and not previous.endswith((*_SEPARATORS, *_STOPS, ":"))
    if not CONTENT.search(excerpt):
        # Alone, one mark may still separate two spans or end the answer.
        is_kept = can_take_mark and mark in _SEPARATORS + _STOPS
        return at_mark, at_mark + is_kept
    dangling = _DANGLING_START.match(excerpt)
    assert dangling
    if can_take_mark and dangling[0].strip() in _SEPARATORS:
        return at_mark, start + len(excerpt)
    return start + dangling.end(), start + len(excerpt)


def _without_dangling_end(scores: Scores, spans: list[Span]) -> list[Span]:
    while spans and spans[-1].text in _SEPARATORS:
        spans.pop()
    if not spans:
        return []
    last = spans[-1]
    dangling = _DANGLING_END.search(last.text)
    assert dangling
    return [*spans[:-1], scores.excerpt(last.passage, last.start, last.start + dangling.start())]


def _is_repeat(excerpt: str, previous: str, cited_terms: list[list[str]]) -> bool:
    """Whether an excerpt says again what the last span did, or what a better passage did."""
    terms = _terms(excerpt)
    if not terms:
        return False
    if terms == _terms(previous):
        return True
    return any(set(terms) <= set(cited) or set(cited) <= set(terms) for cited in cited_terms)


def _terms(text: str) -> list[str]:
    return _TERM.findall(text.casefold())
