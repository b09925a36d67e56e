"""spaCy's blank English tokenizer, made safe for threads and for an endless stream of text."""

import functools
import re
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spacy.tokenizer import Tokenizer

# spaCy keeps every string that it has seen, so its tokenizer is replaced when it holds this many.
MAX_STRINGS = 100_000

_SURROGATE = re.compile("[\ud800-\udfff]")
# A word or a number that spaCy never splits, and perhaps a mark that it always splits off.
_PLAIN_WORD = re.compile(r"([A-Za-z]+[0-9]*|[0-9]+)([,;?!]?|(?<=[a-z0-9])\.)")
_lock = threading.Lock()


def token_ranges(text: str) -> list[tuple[int, int]]:
    """The code-point range of each of spaCy's tokens, whitespace tokens included."""
    with _lock:
        tokenizer = _tokenizer()
        # spaCy is slow to build a Doc, and most single words don't need one.
        plain = _PLAIN_WORD.fullmatch(text)
        if plain and text not in tokenizer.rules and plain[1] not in tokenizer.rules:
            return [plain.span(1), plain.span(2)] if plain[2] else [plain.span(1)]
        encodable = _SURROGATE.sub("\ufffd", text)
        ranges = [(token.idx, token.idx + len(token)) for token in tokenizer(encodable)]
        if len(tokenizer.vocab.strings) > MAX_STRINGS:
            _tokenizer.cache_clear()
    return ranges


@functools.cache
def _tokenizer() -> "Tokenizer":
    import spacy

    tokenizer = spacy.blank("en").tokenizer
    # Shapes, stop words and the like take most of the time on a new word, and move no boundary.
    tokenizer.vocab.lex_attr_getters = {}
    return tokenizer
