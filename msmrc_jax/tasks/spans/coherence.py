"""Makes one answer of a passage's excerpts: a list, or the stretch of text that covers them."""

from typing import NamedTuple

import regex

from msmrc_jax.config.answering import SpanDecoding
from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.text.excerpts import Brackets, only_function_words, wording
from msmrc_jax.text.words import Range, Words

_ASIDE = regex.compile(r"\([^()]*\)")
_SEPARATOR = regex.compile(_ASIDE.pattern + r"(*SKIP)(*FAIL)|,(?!\d)|[;，、；،•\n&]|\b(?:and|or)\b")
_BULLET = regex.compile(r"\n[ \t]*(?:[-*•]|\w{1,2}[.)]\s)")
# What binds the words on its two sides: an open phrase before a gap, or a negation at its end.
_OPEN_END = regex.compile(r"(?r)\b(?:an?|[Tt]he|of|to|in|by|for|from|with|is|are)\Z")
_NEGATED = regex.compile(r"(?:\b(?:not|no|never|except|without)|n['’]t)\b[^,;.]*\Z")
_NEAR = 8  # In words.
# The mean score that an item of a list needs beside a separator, and in a sentence of its own.
# A reader of single spans splits its scores between rivals, but the short style is taught lists.
_ITEM_SCORES = (0.5, 0.7)
_SHORT_STYLE_ITEM_SCORES = (0.0, 0.3)


class _Piece(NamedTuple):
    """The characters `start:end` of a passage, which are its words `first:stop`."""

    start: int
    end: int
    first: int
    stop: int
    score: float
    terms: frozenset[str]
    kind: str  # "number", "name", "word", "phrase" or "sentence".


def one_answer(
    passage: PassageScores, excerpts: list[Range], settings: SpanDecoding
) -> list[Range]:
    """Returns the answer that the best excerpt is part of. Its rivals are left out.

    A gap is skipped only between the items of a list. Any other is filled if it is short and its
    two sides are likely, or if that raises the expected overlap.
    """
    if len(excerpts) < 2:
        return excerpts
    words = passage.words
    brackets = Brackets(words.text)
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
    are_items |= kinds == {"sentence"}
    if are_items and not is_bound and not _NEGATED.search(gap):
        return False
    are_rivals = kinds == {"number"} and not in_sentence and not is_bound
    return always or (not are_rivals and distance <= (_NEAR if score >= 0.5 else 2))
