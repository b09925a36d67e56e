"""A lexical check of generated text: numbers and names that its sources don't contain.

It compares words, not meanings. A wrong number that stands somewhere in a passage passes.
"""

import re
import unicodedata
from collections.abc import Iterable

_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?|\.\d+")
_WORD = re.compile(r"[^\W\d_]+")
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELT = {
    **{word: str(value) for value, word in enumerate(_SMALL.split())},
    **{word: str(20 + 10 * value) for value, word in enumerate(_TENS.split())},
    **{word: word for word in ("hundred", "thousand", "million", "billion", "trillion")},
}
_OPENERS = "a an the i it yes no in on at to by for from about around between up they he she you"
_NOT_NAMES = frozenset(_OPENERS.split())


def unsupported(answer: str, sources: Iterable[str]) -> list[str]:
    """The numbers and names in `answer` that occur in none of `sources`, in order."""
    source, answer = (unicodedata.normalize("NFC", text) for text in ("\n".join(sources), answer))
    words = set(_WORD.findall(source.casefold()))
    numbers = {_value(number) for number in _NUMBER.findall(source)}
    numbers |= {_SPELT[word] for word in words & _SPELT.keys()}
    found = [match for match in _NUMBER.finditer(answer) if _value(match[0]) not in numbers]
    for match in _WORD.finditer(answer):
        word = match[0].casefold()
        # "One" is more often a pronoun than a claim.
        is_new_number = word != "one" and word in _SPELT and _SPELT[word] not in numbers
        if is_new_number or (word not in words and word not in _SPELT and _is_name(match)):
            found.append(match)
    return list(dict.fromkeys(match[0] for match in sorted(found, key=lambda match: match.start())))


def _value(number: str) -> str:
    whole, _, fraction = number.replace(",", "").partition(".")
    return f"{whole.lstrip('0') or '0'}.{fraction.rstrip('0')}".rstrip(".")


def _is_name(match: re.Match[str]) -> bool:
    if not match[0][0].isupper() or match[0].casefold() in _NOT_NAMES:
        return False
    before, after = match.string[: match.start()].strip(), match.string[match.end() :].strip(" .")
    # Any word that opens a sentence has a capital: it counts only alone or before another.
    return bool(before and before[-1] not in ".!?") or not after or after[0].isupper()
