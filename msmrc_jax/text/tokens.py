"""spaCy's rule-based tokenizers, made safe for threads and for an endless stream of text."""

import functools
import re
import threading
from typing import TYPE_CHECKING

from msmrc_jax.errors import InputError

if TYPE_CHECKING:
    from spacy.tokenizer import Tokenizer

# spaCy keeps every string that it has seen, so its tokenizer is replaced when it holds this many.
MAX_STRINGS = 100_000
# For these spaCy has no rules, but calls other packages. Splitting by script serves them.
_WITHOUT_RULES = ("", "ja", "ko", "th", "vi", "zh")

_SURROGATE = re.compile("[\ud800-\udfff]")
# A word or a number that English rules never split, and perhaps a mark that they always split off.
_PLAIN_WORD = re.compile(r"([A-Za-z]+[0-9]*|[0-9]+)([,;?!]?|(?<=[a-z0-9])\.)")
_lock = threading.Lock()


def token_ranges(text: str, language: str = "") -> list[tuple[int, int]]:
    """The code-point range of each of spaCy's tokens, whitespace tokens included."""
    rules = "en" if language in _WITHOUT_RULES else language
    with _lock:
        tokenizer = _tokenizer(rules)
        # spaCy is slow to build a Doc, and most single words don't need one.
        plain = _PLAIN_WORD.fullmatch(text) if rules == "en" else None
        if plain and text not in tokenizer.rules and plain[1] not in tokenizer.rules:
            return [plain.span(1), plain.span(2)] if plain[2] else [plain.span(1)]
        encodable = _SURROGATE.sub("\ufffd", text)
        ranges = [(token.idx, token.idx + len(token)) for token in tokenizer(encodable)]
        if len(tokenizer.vocab.strings) > MAX_STRINGS:
            _tokenizer.cache_clear()
    return ranges


@functools.cache
def _tokenizer(language: str) -> "Tokenizer":
    import spacy

    try:
        tokenizer = spacy.blank(language).tokenizer
    except ImportError as error:
        raise InputError(
            f"spaCy has no rules for the language {language!r}; leave data.language empty, and"
            " words are split by their script"
        ) from error
    # Shapes, stop words and the like take most of the time on a new word, and move no boundary.
    tokenizer.vocab.lex_attr_getters = {}
    return tokenizer
