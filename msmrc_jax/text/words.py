"""Splits text into words and sentences, with offsets into the untouched text."""

import array
import bisect
import dataclasses
import functools
import itertools
import operator
import re
import threading
import unicodedata
from typing import TYPE_CHECKING

import numpy as np
import regex
from jaxtyping import Bool, Int

from msmrc_jax.errors import InputError

if TYPE_CHECKING:
    from spacy.tokenizer import Tokenizer

# spaCy's time is quadratic in a run with no whitespace, so it sees no more than this at once.
MAX_RUN = 100
# The metric's tokens are exact while a text's runs, times their punctuation marks, stay below this.
_MAX_METRIC_COST = 2_000_000
_METRIC_PIECE = 20

_RUN = re.compile(r"\S+")
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{MAX_RUN + 1},}}")
_MARK = re.compile(r"[\W_]")
# What a reader sees as one character. regex's own \X is quadratic on a run of flags.
_GLYPH = regex.compile(
    r"(?:\p{Regional_Indicator}{2}|.)"
    r"(?:\u200d\p{Extended_Pictographic}?|[\p{M}\p{GCB=Extend}\p{GCB=V}\p{GCB=T}])*"
)
# Scripts that put no spaces between words, and their punctuation.
UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}。、ー！？，]"
)
_TERMINATORS = frozenset(".!?。！？｡؟۔।॥")
# spaCy keeps the full stop on these only when they have a capital.
_ABBREVIATIONS = frozenset(["dr", "mr", "mrs", "ms", "prof", "st", "mt", "jr", "u.s", "inc"])
_CLOSERS = frozenset(")]}\"'”’»」』）")
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")

# Runs of letters and digits, except that each Chinese or Japanese character is one term.
_TERM = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_ASCII_GAPS_TO_SPACES = bytes(byte if _TERM.match(chr(byte)) else ord(" ") for byte in range(256))

# spaCy keeps every string that it has seen, so its tokenizer is replaced when it holds this many.
MAX_STRINGS = 100_000
# For these spaCy has no rules, but calls other packages. Splitting by script serves them.
_WITHOUT_RULES = ("", "ja", "ko", "th", "vi", "zh")

_SURROGATE = re.compile("[\ud800-\udfff]")
# A word or a number that English rules never split, and perhaps a mark that they always split off.
_PLAIN_WORD = re.compile(r"([A-Za-z]+[0-9]*|[0-9]+)([,;?!]?|(?<=[a-z0-9])\.)")
_lock = threading.Lock()

_MAX_CHUNKS = 2**17
_MAX_CHUNK_CHARACTERS = 100
# Cuts at a single space between ASCII characters, which no word reaches across.
_split_chunks = re.compile(r" (?<=[!-~] )(?=[!-~])").split

Range = tuple[int, int]


@dataclasses.dataclass(frozen=True, eq=False)
class Words:
    """Word `i` is `text[starts[i]:ends[i]]`. Its key, in lower case and NFC, is for comparing."""

    text: str
    starts: Int[np.ndarray, " words"]
    ends: Int[np.ndarray, " words"]
    keys: list[str]
    language: str = ""  # Whose rules split them.

    def __len__(self) -> int:
        return len(self.keys)

    @functools.cached_property
    def sentences(self) -> Int[np.ndarray, " words"]:
        """The number of each word's sentence."""
        return _number_sentences(self.text, *self._offsets, self.keys)

    def char_range(self, first: int, stop: int) -> tuple[int, int]:
        """The characters that the non-empty range of words `first:stop` covers."""
        starts, ends = self._offsets
        return starts[first], ends[stop - 1]

    def word_range(self, start: int, end: int) -> tuple[int, int]:
        """The `(first, stop)` words that the characters `start:end` touch."""
        starts, ends = self._offsets
        return bisect.bisect_right(ends, start), bisect.bisect_left(starts, end)

    def sentences_over(self, first: int, stop: int) -> tuple[int, int]:
        """Widens a non-empty range of words to whole sentences."""
        numbers = self._sentence_list
        return (
            bisect.bisect_left(numbers, numbers[first]),
            bisect.bisect_right(numbers, numbers[stop - 1]),
        )

    # A list is several times faster than an array for one lookup at a time.

    @functools.cached_property
    def _offsets(self) -> tuple[list[int], list[int]]:
        return self.starts.tolist(), self.ends.tolist()

    @functools.cached_property
    def _sentence_list(self) -> list[int]:
        return self.sentences.tolist()


def split_words(text: str, language: str = "") -> Words:
    """Splits as spaCy does, but keeps glyphs whole and cuts unspaced scripts at every glyph.

    Without a `language`, English rules split punctuation from the words of any script.
    """
    chunks = list(map(_chunk_cache(language).__getitem__, _split_chunks(text)))
    steps = np.frombuffer(b"".join([steps for steps, _ in chunks]), np.int32)
    edges = steps.cumsum(dtype=np.int32) - 1  # No space stands before the first chunk.
    starts, ends = edges.reshape(-1, 2).T.copy()
    return Words(text, starts, ends, [key for _, keys in chunks for key in keys], language)


def terms(text: str) -> list[str]:
    """The text's words in lower case, without punctuation."""
    if text.isascii():  # Five times as fast as the pattern.
        return text.encode().translate(_ASCII_GAPS_TO_SPACES).decode().lower().split()
    return _TERM.findall(text.casefold())


def runs(mask: Bool[np.ndarray, " words"]) -> list[tuple[int, int]]:
    """The `(first, stop)` range of each run of true values."""
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    edges = (padded[1:] != padded[:-1]).nonzero()[0].tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def spacy_tokens(text: str) -> list[str]:
    """spaCy's tokens, whitespace tokens included, as MS MARCO's scorer sees them.

    The exception is a text with thousands of characters and much punctuation between two spaces,
    on which spaCy could take hours. Its long runs are cut into pieces first.
    """
    long_runs = list(_LONG_RUN.finditer(text)) if len(text) > MAX_RUN else []
    cuts: list[int] = []
    if sum(len(run[0]) * len(_MARK.findall(run[0])) for run in long_runs) > _MAX_METRIC_COST:
        for run in long_runs:
            cuts += range(run.start() + _METRIC_PIECE, run.end(), _METRIC_PIECE)
    pieces = (text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)]))
    return [piece[start:end] for piece in pieces for start, end in token_ranges(piece)]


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


class _ChunkCache(dict[str, tuple[bytes, tuple[str, ...]]]):
    """Gives a chunk's steps and word keys, remembered in bounded memory. Threads may share it.

    The steps are int32 distances from each edge of a word to the next, starting at the space before
    the chunk. So the running sum of consecutive chunks' steps gives offsets in the whole text.
    """

    def __init__(self, language: str) -> None:
        self._language = language

    def __missing__(self, chunk: str) -> tuple[bytes, tuple[str, ...]]:
        edges = [-1]
        keys = []
        for run in _RUN.finditer(chunk):
            text = run[0]
            is_plain = text.isascii() and len(text) <= MAX_RUN
            split = token_ranges if is_plain else _split_by_glyphs
            for start, end in split(text, self._language):
                edges += (run.start() + start, run.start() + end)
                word = text[start:end]
                keys.append(word.lower() if is_plain else _compose(_compose(word).casefold()))
        entry = array.array("i", map(operator.sub, edges[1:], edges)).tobytes(), tuple(keys)
        if len(chunk) <= _MAX_CHUNK_CHARACTERS:
            if len(self) >= _MAX_CHUNKS:
                self.clear()
            self[chunk] = entry
        return entry


_chunk_cache = functools.cache(_ChunkCache)


def _split_by_glyphs(run: str, language: str) -> list[tuple[int, int]]:
    """The ranges of the words in a run with no whitespace, which is long or is not ASCII."""
    glyphs = list(run) if run.isascii() else _GLYPH.findall(run)
    # spaCy sees one character for each glyph. So it can't cut one, and it splits composed and
    # decomposed spellings alike.
    outline = run if run.isascii() else "".join(_compose(glyph)[0] for glyph in glyphs)
    cuts = {len(outline)}
    for offset in range(0, len(outline), MAX_RUN):
        ranges = token_ranges(outline[offset : offset + MAX_RUN], language)
        cuts.update(offset + start for start, _ in ranges)
    for match in UNSPACED.finditer(outline):
        cuts.update(match.span())
    glyph_starts = [0, *itertools.accumulate(map(len, glyphs))]
    return list(itertools.pairwise(glyph_starts[cut] for cut in sorted(cuts)))


def _compose(text: str) -> str:
    # Sorting a huge pile of combining marks is quadratic, and no real word is this long.
    return unicodedata.normalize("NFC", text) if len(text) <= 4 * MAX_RUN else text


def _number_sentences(
    text: str, starts: list[int], ends: list[int], keys: list[str]
) -> Int[np.ndarray, " words"]:
    """A sentence ends at a blank line, or at a terminator and the quotes that close on it.

    Capitals are no part of the rule, since some corpora are in lower case.
    """
    count = len(keys)
    opens_sentence = np.zeros(count + 1, np.int64)
    for terminator in [index for index, key in enumerate(keys) if key in _TERMINATORS]:
        if terminator and keys[terminator] == "." and keys[terminator - 1] in _ABBREVIATIONS:
            continue
        following = terminator + 1
        while (
            following < count
            and keys[following] in _CLOSERS
            and starts[following] == ends[following - 1]
        ):
            following += 1
        if following < count and keys[following] not in _TERMINATORS:
            opens_sentence[following] = 1
    if blank_lines := [match.start() for match in _BLANK_LINE.finditer(text)]:
        opens_sentence[np.searchsorted(starts, blank_lines)] = 1
    opens_sentence[0] = 0
    return opens_sentence[:-1].cumsum()
