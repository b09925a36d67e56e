"""Changes the case of text, so that a model can't tell data sets apart by it.

Every character stays where it is, so offsets into the text still hold.
"""

import collections
import re
import statistics

from msmrc_jax.text.tokenizer import Tokenizer

_WORD_START = r"(?P<opens>^|[.!?]\s+)?\b"


def lower_cased(text: str) -> str:
    lowered = text.lower()
    if len(lowered) == len(text):
        return lowered
    return "".join(char.lower()[0] for char in text)  # The lower case of "İ" is two characters.


def with_capitals(text: str, tokenizer: Tokenizer) -> str:
    """Capitalises each sentence, and each word that the tokenizer knows better with a capital.

    Those are mostly names: "Paris" is one piece, and "paris" is two.
    """

    def piece_count(word: str) -> int:
        return len(tokenizer.encode(word, mid_text=True).ids)

    def cased(match: re.Match[str]) -> str:
        word = match["word"]
        capitalised = word[0].upper()[0] + word[1:]
        needs_capital = match["opens"] is not None or piece_count(capitalised) < piece_count(word)
        return (match["opens"] or "") + (capitalised if needs_capital else word)

    return re.sub(_WORD_START + r"(?P<word>[^\W\d_]+)", cased, text)


def cased_like(text: str, sources: list[str]) -> str:
    """Gives each lower-case word the spelling that it most often has inside a source's sentence."""
    spellings = collections.defaultdict[str, list[str]](list)
    for source in (source for source in sources if not source.islower()):
        for match in re.finditer(_WORD_START + r"(?P<word>\w+)", source):
            if match["opens"] is None:
                spellings[match["word"].lower()].append(match["word"])
    return re.sub(r"\w+", lambda word: statistics.mode(spellings[word[0]] or [word[0]]), text)
