"""Flips the case of text, so that a model can't tell data sets apart by it.

Every character stays where it is, so offsets into the text still hold.
"""

import re

from msmrc_jax.text.tokenizer import Tokenizer

_WORD = re.compile(r"(?P<opens>^|[.!?]\s+)?\b(?P<word>[^\W\d_]+)")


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

    return _WORD.sub(cased, text)
