"""Lexical checks: what generated text has that its sources don't, and what a question shares.

They compare words, not meanings. A wrong number that stands somewhere in a passage passes.
"""

import collections
import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Float

from msmrc_jax.text.labels import best_rationale
from msmrc_jax.text.words import Words, terms

_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?|\.\d+")
_WORD = re.compile(r"[^\W\d_]+")
_UNDER_TWENTY = """zero one two three four five six seven eight nine ten eleven twelve thirteen
fourteen fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {
    **{word: str(value) for value, word in enumerate(_UNDER_TWENTY.split())},
    **{word: str(20 + 10 * index) for index, word in enumerate(_TENS.split())},
    **{word: word for word in ("hundred", "thousand", "million", "billion", "trillion")},
}
_OPENERS = "a an the i it yes no in on at to by for from about around between up they he she you"
_NOT_NAMES = frozenset(_OPENERS.split())
_NEGATION = re.compile(r"\b(?:no|not|never|cannot|none|neither|nor|without)\b|n['’]t\b", re.I)
# "No, it is closed." gives a verdict. "No one knows." and "No. 5" do not.
_VERDICT = re.compile(r"\W*(yes|no)\s*(?:[,;:!]|\.(?!\s*\d)|[-–—]\s|\W*$)", re.IGNORECASE)
_FUNCTION_WORDS = _NOT_NAMES | {"of", "and", "or", "is", "are", "was", "were", "with", "as", "that"}
# A question with one of these may name its own answer.
_CHOICE_WORDS = frozenset({"or", "between", "versus", "vs"})
_STEM_LETTERS = 5


def unsupported(answer: str, sources: Iterable[str]) -> list[str]:
    """The numbers and names in `answer` that occur in none of `sources`, in order."""
    source = unicodedata.normalize("NFC", "\n".join(sources))
    answer = unicodedata.normalize("NFC", answer)
    known_words = set(_WORD.findall(source.casefold()))
    known_numbers = {_canonical(number) for number in _NUMBER.findall(source)}
    known_numbers |= {_NUMBER_WORDS[word] for word in known_words & _NUMBER_WORDS.keys()}

    found = [
        match for match in _NUMBER.finditer(answer) if _canonical(match[0]) not in known_numbers
    ]
    for match in _WORD.finditer(answer):
        word = match[0].casefold()
        if word in _NUMBER_WORDS:
            # "One" is more often a pronoun than a claim.
            is_new = word != "one" and _NUMBER_WORDS[word] not in known_numbers
        else:
            is_new = word not in known_words and _is_name(match)
        if is_new:
            found.append(match)
    found.sort(key=lambda match: match.start())
    return list(dict.fromkeys(match[0] for match in found))


def verdict(text: str) -> str | None:
    """Returns "yes" or "no" if the text is that verdict, or opens with it."""
    match = _VERDICT.match(text)
    return match[1].lower() if match else None


def changes_negation(answer: str, question: str, passages: Mapping[int, Words]) -> bool:
    """Whether the answer drops a negation from the span most like it, or adds one to its sentence.

    An answer that opens with yes or no may restate the passage either way, so it always passes.
    """
    if verdict(answer):
        return False
    is_negated = bool(_NEGATION.search(answer))
    match = best_rationale(passages, [answer])
    if match is None:
        return is_negated
    words = passages[match.passage]
    if is_negated:
        start, end = words.char_range(*words.sentences_over(match.first, match.stop))
        return not _NEGATION.search(f"{question} {words.text[start:end]}")
    start, end = words.char_range(match.first, match.stop)
    return bool(_NEGATION.search(words.text[start:end]))


def is_echo(answer: str, question: str, passages: Iterable[str]) -> bool:
    """Whether the answer is a stretch of the question, or a question that no passage has."""
    said = terms(answer)
    asked = terms(question)
    if f" {' '.join(said)} " in f" {' '.join(asked)} ":
        return _CHOICE_WORDS.isdisjoint(asked) or 3 * len(said) > 2 * len(asked)
    return bool(re.search(r"\?(\s|$)", answer)) and not any(answer in text for text in passages)


def bears_out(evidence: str, answer: str) -> bool:
    """Whether the evidence has a word of the answer. "The" counts only where there is no other."""
    said = set(terms(answer))
    return not (said - _FUNCTION_WORDS or said).isdisjoint(terms(evidence))


def find(answer: str, passages: Mapping[int, Words]) -> tuple[int, int, int] | None:
    """The passage, start and end of the answer, or else of its longest word, as in "1987.[4]"."""
    own_words = [term for term in terms(answer) if term not in _FUNCTION_WORDS]
    for part in [answer.strip(), *sorted(own_words, key=len, reverse=True)]:
        before, after = (r"\d" if edge.isdigit() else r"[^\W\d]" for edge in (part[0], part[-1]))
        pattern = re.compile(f"(?<!{before}){re.escape(part)}(?!{after})", re.IGNORECASE)
        for index, words in passages.items():
            if match := pattern.search(words.text):
                return index, *match.span()
    return None


def overlaps(question: str, texts: Iterable[str]) -> Float[np.ndarray, " texts"]:
    """For each text, the summed inverse document frequency of the question's stems that it has."""

    def stems(text: str) -> set[str]:
        return {term[:_STEM_LETTERS] if term.isalpha() else term for term in terms(text)}

    asked = stems(question) - _FUNCTION_WORDS
    shared = [sorted(asked & stems(text)) for text in texts]
    text_counts = collections.Counter(stem for found in shared for stem in found)
    weights = {stem: np.log1p(len(shared) / count) for stem, count in text_counts.items()}
    return np.array([sum(weights[stem] for stem in found) for found in shared], float)


def _canonical(number: str) -> str:
    """One spelling for equal numbers: "1,200.50" gives "1200.5"."""
    whole, _, fraction = number.replace(",", "").partition(".")
    return f"{whole.lstrip('0') or '0'}.{fraction.rstrip('0')}".rstrip(".")


def _is_name(match: re.Match[str]) -> bool:
    word = match[0]
    if not word[0].isupper() or word.casefold() in _NOT_NAMES:
        return False
    before = match.string[: match.start()].strip()
    opens_sentence = not before or before[-1] in ".!?"
    # Any word that opens a sentence has a capital, so it counts only alone or before another.
    after = match.string[match.end() :].strip(" .")
    return not opens_sentence or not after or after[0].isupper()
