"""What may be added to ordered spans to make a sentence: function words, capitals and a stop."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

import regex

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
# An abbreviation keeps its stop, and a name such as "Yahoo!" its mark.
_STOP = regex.compile(
    r"\s*(?:(?<!\.\pL|\b(?:Co|Corp|Dr|etc|Inc|Jr|Ltd|Mrs?|Mt|Sr|St))[.?。]|(?<!\p{Lu}\w*)!)+\Z"
)
# Beside an added word, another of its kind is as doubled as the same one: "is are", "the a".
_ALIKE = {"a": "the", "an": "the", "are": "is", "was": "is", "were": "is", "on": "in", "at": "in"}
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


def mended(parts: Sequence[Part]) -> list[Part]:
    """Trims the parts where they meet, so that no word is doubled and no stop is mid-sentence."""
    result: list[Part] = []
    for part in parts:
        while result and part.text and (trimmed := _trimmed(result[-1], part)):
            before, part = trimmed
            result[-1:] = [before] if before.text else []
        result += [part] if part.text else []
    return result


def _trimmed(before: Part, after: Part) -> tuple[Part, Part] | None:
    """Two neighbours less one fault, if they have any. The passage's words are the last to go."""
    opens_sentence = isinstance(after, Span) and after.sentence.startswith(after.text)
    if not opens_sentence and (stop := _STOP.search(before.text)):
        return _piece(before, 0, stop.start()), after
    if before.text[-1] in ",;:" and after.text[0] == ",":
        return _piece(before, 0, len(before.text[:-1].rstrip())), after
    ending = before.text.lower().split()
    opening = [word.rstrip(".,;:!?") or word for word in after.text.lower().split()]
    if isinstance(before, Added) or isinstance(after, Added):
        ending, opening = ([_ALIKE.get(word, word) for word in own] for own in (ending, opening))
    count = max(n for n in range(len(ending) + 1) if ending[len(ending) - n :] == opening[:n])
    if isinstance(before, Added) and opening[0] in ending:  # As in "is the" and "is near".
        count = len(ending) - ending.index(opening[0])
    # Two equal numbers may be two facts, as in "iPhone 6" and "6 ounces".
    if not count or opening[0][0].isdigit():
        return None
    if isinstance(before, Span) or isinstance(after, Added):
        rest = "".join(after.text.split(maxsplit=count)[count:])
        return before, _piece(after, len(after.text) - len(rest), len(after.text))
    rest = "".join(before.text.rsplit(maxsplit=count)[:-count])
    return _piece(before, 0, len(rest)), after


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


def _piece(part: Part, start: int, end: int) -> Part:
    text = part.text[start:end]
    if isinstance(part, Added):
        return Added(text, part.kind)
    return dataclasses.replace(part, start=part.start + start, end=part.start + end, text=text)
