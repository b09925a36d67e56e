"""What may be added to ordered spans to make a sentence: function words, capitals and a stop."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from msmrc_jax.answer import Added, QuestionSpan, Span
from msmrc_jax.text.excerpts import FUNCTION_WORDS, only_function_words, wording
from msmrc_jax.text.span_search import is_content

Part = Span | QuestionSpan | Added

# The classes of the head "added", so their order never changes. None negates or names anything.
PHRASES = (
    *("", "the", "a", "an", ",", "and", ", and", "that", "it is", "there is", "there are"),
    *("is", "is the", "is a", "is an", "is in", "is in the", "is that"),
    *("are", "are the", "are in", "was", "was the", "was in", "were", "has", "have"),
    *("of", "of the", "of a", "in", "in the", "in a", "on", "at", "for", "to", "by", "from"),
)
OPENINGS = ("the", "a", "an", "it is", "there is", "there are", "in", "in the", "for", "to")
_ADDABLE = frozenset(word for phrase in PHRASES for word in phrase.split())
_SENTENCE_END = re.compile(r"[.!?。][\"”')]*\Z")
# Only a plain word takes a capital: `pH`, `-j` and `gc.auto` are values.
_PLAIN_WORD = re.compile(r"(?<!\S)[a-z]+(?=(?:['’]s)?[,;:?]?(?:\s|\Z))")


def needs_quoting(keys: Sequence[str]) -> bool:
    """Whether these case-folded words hold any that can't be added."""
    return any(is_content(key) and key not in _ADDABLE for key in keys)


def phrase_for(gap: Sequence[str]) -> int:
    """The class of the longest phrase that opens the function words between two spans."""
    words = [key for key in gap if key in _ADDABLE]
    openings = (" ".join(words[:count]) for count in range(len(words), -1, -1))
    return next(PHRASES.index(opening) for opening in openings if opening in PHRASES)


def as_sentence(parts: Sequence[Part], passage: str) -> list[Part]:
    """Adds a capital to the first word and to the question's names, and a stop."""
    sentence: list[Part] = []
    for part in parts:
        sentence += _with_names(part, passage) if isinstance(part, QuestionSpan) else [part]
    if _PLAIN_WORD.match(sentence[0].text):
        sentence.insert(0, Added("", "capital"))
    if not _SENTENCE_END.search(sentence[-1].text):
        sentence.append(Added(".", "stop"))
    return sentence


def spelt(parts: Sequence[Part]) -> list[Part]:
    """The parts that have text, each with the capital that was added before it."""
    return [
        dataclasses.replace(part, text=part.text[0].upper() + part.text[1:])
        if before == Added("", "capital")
        else part
        for before, part in zip([None, *parts], parts, strict=False)
        if part.text
    ]


def repeats(text: str, other: str) -> bool:
    """Whether `other` has the words of `text` in a row. Function words may come again."""
    return not only_function_words(text) and _spaced(text) in _spaced(other)


def opens(text: str, other: str) -> bool:
    """Whether `other` starts with the words of `text`."""
    return repeats(text, other) and _spaced(other).startswith(_spaced(text))


def _spaced(text: str) -> str:
    return f" {' '.join(wording(text))} "


def _with_names(span: QuestionSpan, passage: str) -> Iterator[Part]:
    """Splits a span of the question at each word that the passage always writes with a capital."""
    start = 0
    for word in _PLAIN_WORD.finditer(span.text):
        name = word[0].capitalize()
        is_name = re.search(rf"[\w,] {name}\b", passage) and not re.search(
            rf"\b{word[0]}\b", passage
        )
        if is_name and word[0] not in FUNCTION_WORDS:
            if before := span.text[start : word.start()].rstrip():
                yield _piece(span, start, start + len(before))
            yield Added("", "capital")
            start = word.start()
    yield _piece(span, start, len(span.text))


def _piece(span: QuestionSpan, start: int, end: int) -> QuestionSpan:
    return QuestionSpan(span.start + start, span.start + end, span.text[start:end], span.score)
