"""spaCy's blank English tokenizer, made safe for threads and for an endless stream of text."""

import functools
import re
import threading
from typing import Any

# spaCy keeps every string that it has seen, so its tokenizer is replaced when it holds this many.
MAX_STRINGS = 100_000

_SURROGATE = re.compile("[\ud800-\udfff]")
# A word or a number, and perhaps a mark that spaCy always splits off it.
_PLAIN = re.compile(r"([A-Za-z]+|[0-9]+)([,;?!]?|(?<=[a-z0-9])\.)")
_lock = threading.Lock()


@functools.cache
def _tokenizer() -> Any:
    import spacy

    tokenizer = spacy.blank("en").tokenizer
    # Shapes, stop words and the like take most of the time on a new word, and move no boundary.
    tokenizer.vocab.lex_attr_getters = {}
    return tokenizer


def token_ranges(text: str) -> list[tuple[int, int]]:
    """The code-point range of each of spaCy's tokens, whitespace tokens included."""
    encodable = _SURROGATE.sub("\ufffd", text)
    with _lock:
        tokenizer = _tokenizer()
        plain = _PLAIN.fullmatch(text)
        if plain and text not in tokenizer.rules and plain[1] not in tokenizer.rules:
            return [plain.span(1), plain.span(2)][: 1 + bool(plain[2])]  # A Doc is slow to build.
        ranges = [(token.idx, token.idx + len(token)) for token in tokenizer(encodable)]
        if len(tokenizer.vocab.strings) > MAX_STRINGS:
            _tokenizer.cache_clear()
    return ranges
