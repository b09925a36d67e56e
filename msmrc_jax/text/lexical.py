"""A lexical check of generated text: numbers, names and negations that its sources don't have.

It compares words, not meanings. A wrong number that stands somewhere in a passage passes.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from msmrc_jax.text.labels import best_rationale
from msmrc_jax.text.words import Words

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
# "No, it is closed." gives a verdict, and negates no word of the passage.
_VERDICT = re.compile(r"\s*(?:yes|no)\s*(?:[,.;:!]|$)", re.IGNORECASE)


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


def changes_negation(answer: str, question: str, passages: Mapping[int, Words]) -> bool:
    """Whether the answer drops a negation from the span most like it, or adds one to its sentence.

    An answer that opens with yes or no may restate the passage either way, so it always passes.
    """
    if _VERDICT.match(answer):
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
