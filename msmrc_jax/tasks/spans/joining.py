"""Makes one clean answer of the words that a composer chose: a list, or the text that covers them.

Every word of it is in a span.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import regex

from msmrc_jax.answer import Added, QuestionSpan, Span
from msmrc_jax.config.answering import SpanDecoding
from msmrc_jax.tasks.scores import PassageScores, Scores
from msmrc_jax.text.excerpts import Brackets, only_function_words, whole, wording
from msmrc_jax.text.words import UNSPACED, Range, Words

# What joins or ends a text, and can't open or close an answer unless it is part of a value.
_DANGLING = " \t\r\n\xa0,;:|，、；：-–—"
_SEPARATORS = (",", ";", "，", "、")
_CHINESE_OR_JAPANESE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]")
_STOPS = (".", "!", "?", "。")
_CONJUNCTIONS = ("and", "or", "&")
_PREDICATE = regex.compile(r"(?:is|are|was|were|has|have|had|can|will|must)\b")
# Words at the ends of an answer that only lead to what was left out.
_LOOSE_START = regex.compile(r"\A(?:and|or|as well as) +")
_LOOSE_END = regex.compile(r"(?r)(?:[ ,]* (?:and|or|of|the))+\Z")
_TWO_CAPITALISED = regex.compile(r"\p{Lu}\p{Ll}+ \p{Lu}\p{Ll}+")
_ASIDE = regex.compile(r"\([^()]*\)")
_SEPARATOR = regex.compile(_ASIDE.pattern + r"(*SKIP)(*FAIL)|,(?!\d)|[;，、；،•\n&]|\b(?:and|or)\b")
_BULLET = regex.compile(r"\n[ \t]*(?:[-*•]|\w{1,2}[.)]\s)")
# What binds the words on its two sides: an open phrase before a gap, or a negation at its end.
_OPEN_END = regex.compile(r"(?r)\b(?:an?|[Tt]he|of|to|in|by|for|from|with|is|are)\Z")
_PREPOSITION = regex.compile(r"(?:of|to|in|on|at|by|for|from|with) ")
_NEGATED = regex.compile(r"(?:\b(?:not|no|never|except|without)|n['’]t)\b[^,;.]*\Z")
_NEAR = 8  # In words.
# The mean score that an item of a list needs beside a separator, and in a sentence of its own.
# A reader of single spans splits its scores between rivals, but the short style is taught lists.
_ITEM_SCORES = (0.5, 0.7)
_SHORT_STYLE_ITEM_SCORES = (0.0, 0.3)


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
        is_pointed = ranges == [passage.best_span]  # A pointer meant both its ends.
        widened = ranges if is_pointed else [_widened(passage, *words) for words in ranges]
        pointed = [_pointed_characters(passage, *words) for words in widened]
        excerpts = [clean for excerpt in pointed if (clean := _cleaned(text, excerpt, brackets))]
        cited = [set(wording(span.text)) for span in spans]
        answer = _one_answer(passage, excerpts, brackets, settings)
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


def joined(spans: Sequence[Span | QuestionSpan | Added], as_list: bool) -> str:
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


def _widened(passage: PassageScores, first: int, stop: int) -> Range:
    """Takes in the likely rest of a name, as in "New York", and the start of "65 to 80"."""
    words = passage.words

    def goes_on(edge: int, other: int) -> bool:
        low, high = sorted((edge, other))
        return (
            0 <= other < len(words)
            and passage.word_scores[other] >= passage.word_scores[edge] / 3
            and _TWO_CAPITALISED.fullmatch(words.text, *words.char_range(low, high + 1)) is not None
        )

    while goes_on(stop - 1, stop):
        stop += 1
    while goes_on(first, first - 1):
        first -= 1
    if first and words.keys[first] == "to" and words.keys[first - 1][-1].isdigit():
        first -= 1
    return first, stop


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


class _Piece(NamedTuple):
    """The characters `start:end` of a passage, which are its words `first:stop`."""

    start: int
    end: int
    first: int
    stop: int
    score: float
    terms: frozenset[str]
    kind: str  # "number", "name", "word", "phrase" or "sentence".


def _one_answer(
    passage: PassageScores, excerpts: list[Range], brackets: Brackets, settings: SpanDecoding
) -> list[Range]:
    """Returns the answer that the best excerpt is part of. Its rivals are left out.

    A gap is skipped only between the items of a list. Any other is filled if it is short and its
    two sides are likely, or if that raises the expected overlap.
    """
    if len(excerpts) < 2:
        return excerpts
    words = passage.words
    answer_size = settings.length_weight * passage.word_scores.sum()

    def overlap(pieces: list[_Piece]) -> float:
        length = sum(piece.stop - piece.first for piece in pieces)
        total = sum((piece.stop - piece.first) * piece.score for piece in pieces)
        return total / (length + answer_size)

    def merged(pieces: list[_Piece], fill_all: bool) -> list[_Piece]:
        result: list[_Piece] = []
        for piece in sorted(pieces):
            while result and _become_one(words, result[-1], piece, settings.style, fill_all):
                before = result.pop()
                stretch = min(before.start, piece.start), max(before.end, piece.end)
                piece = _piece(passage, *brackets.balanced(*stretch))
            result.append(piece)
        return result

    pieces = [_piece(passage, *excerpt) for excerpt in excerpts]
    telling = [p for p in pieces if not only_function_words(words.text[p.start : p.end])]
    pieces = merged(telling or pieces, fill_all=False)
    pieces.sort(key=lambda piece: -overlap([piece]) * piece.score)
    kept: list[_Piece] = []
    for piece in pieces:
        if not any(_repeats(piece, better) for better in kept):
            trial = merged([*kept, piece], fill_all=True)
            if len(trial) > len(kept) or overlap(trial) > overlap(kept):
                kept = trial
    return [(piece.start, piece.end) for piece in kept]


def is_list(words: Words, first: int, stop: int) -> bool:
    """Whether these words are several items, of one sentence or each with a bullet."""
    text = words.text[slice(*words.char_range(first, stop))]
    mark = _SEPARATOR if words.sentences[first] == words.sentences[stop - 1] else _BULLET
    return len(mark.findall(text)) >= 3


def _piece(passage: PassageScores, start: int, end: int) -> _Piece:
    first, stop = passage.words.word_range(start, end)
    text = passage.words.text[start:end]
    terms = frozenset(wording(text))
    if len(terms) >= 3 and passage.words.sentences_over(first, stop) == (first, stop):
        kind = "sentence"
    elif len(terms) <= 4 and any(map(str.isdigit, text)):
        kind = "number"
    elif len(terms) >= 3:
        kind = "phrase"
    else:
        kind = "word" if text.islower() else "name"
    return _Piece(start, end, first, stop, passage.word_scores[first:stop].mean(), terms, kind)


def _repeats(piece: _Piece, better: _Piece) -> bool:
    """Whether it is another mention. Beside "West Virginia", "Virginia" is not."""
    is_far = max(piece.first - better.stop, better.first - piece.stop) > _NEAR
    return piece.terms == better.terms or (is_far and piece.terms < better.terms)


def _become_one(words: Words, before: _Piece, after: _Piece, style: str, always: bool) -> bool:
    """Whether the gap between two pieces is filled. Unless they are a list, `always` fills it."""
    if after.start <= before.end:
        return True
    score = min(before.score, after.score)
    kinds = {before.kind, after.kind}
    gap = words.text[before.end : after.start]
    distance = 0 if _ASIDE.fullmatch(gap.strip()) else after.first - before.stop
    is_bound = _OPEN_END.search(words.text[before.start : before.end]) or gap[0] == ":"
    in_sentence = words.sentences[before.stop - 1] == words.sentences[after.first]
    with_edges = " ".join((words.keys[before.stop - 1], gap, words.keys[after.first]))
    separated_score, lone_score = _SHORT_STYLE_ITEM_SCORES if style == "short" else _ITEM_SCORES
    if (_SEPARATOR if in_sentence else _BULLET).search(with_edges):
        are_items = score >= separated_score and ("number" not in kinds or distance <= _NEAR)
    else:
        are_alike = "number" not in kinds and kinds != {"name", "word"}
        are_items = score >= lone_score and are_alike and not in_sentence
    # In "tomato, followed by basil", "by basil" is no item beside "tomato".
    first_leads, second_leads = (_PREPOSITION.match(words.text, p.start) for p in (before, after))
    are_items &= not (in_sentence and second_leads and not first_leads)
    are_items |= kinds == {"sentence"}
    if are_items and not is_bound and not _NEGATED.search(gap):
        return False
    are_rivals = kinds == {"number"} and not in_sentence and not is_bound
    return always or (not are_rivals and distance <= (_NEAR if score >= 0.5 else 2))
