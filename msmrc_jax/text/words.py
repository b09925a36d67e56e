"""Text to words and sentences, with offsets into the untouched text."""

import dataclasses
import functools
import itertools
import re
import unicodedata

import numpy as np
import regex
from jaxtyping import Int

from msmrc_jax.text.chunks import ChunkCache, pack_items, split_chunks, unpack_items
from msmrc_jax.text.tokens import token_ranges

# spaCy's time is quadratic in a run with no whitespace, so it sees no more than this at once.
MAX_RUN = 100

_RUN = re.compile(r"\S+")
# What a reader sees as one character. regex's own \X is quadratic on a run of flags.
_GLYPH = regex.compile(
    r"(?:\p{Regional_Indicator}{2}|.)"
    r"(?:\u200d\p{Extended_Pictographic}?|[\p{M}\p{GCB=Extend}\p{GCB=V}\p{GCB=T}])*"
)
_UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}。、ー！？，]"
)
_TERMINATORS = frozenset(".!?。！？｡؟۔।॥")
# spaCy keeps the full stop on these only when they have a capital.
_ABBREVIATIONS = frozenset(["dr", "mr", "mrs", "ms", "prof", "st", "mt", "jr", "u.s", "inc"])
_CLOSERS = frozenset(")]}\"'”’»」』）")
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")

_Word = tuple[int, int, str]


@dataclasses.dataclass(frozen=True, eq=False)
class Words:
    """Word `i` is `text[starts[i]:ends[i]]`; `keys[i]` is the form in which it is compared."""

    text: str
    starts: Int[np.ndarray, "words"]
    ends: Int[np.ndarray, "words"]
    keys: list[str]

    def __len__(self) -> int:
        return len(self.keys)

    @functools.cached_property
    def sentences(self) -> Int[np.ndarray, "words"]:
        """The number of each word's sentence."""
        return _number_sentences(self.text, self.starts.tolist(), self.ends.tolist(), self.keys)

    def char_range(self, first: int, stop: int) -> tuple[int, int]:
        """The characters that the non-empty range of words `first:stop` covers."""
        return int(self.starts[first]), int(self.ends[stop - 1])


def split_words(text: str) -> Words:
    """Splits as spaCy does, but keeps glyphs whole and cuts unspaced scripts at every glyph."""
    known = list(map(_known.__getitem__, split_chunks(text)))
    starts, ends, _ = unpack_items([bounds for bounds, _ in known])
    return Words(text, starts, ends, [key for _, keys in known for key in keys])


def word_keys(text: str) -> list[str]:
    """The `keys` of `split_words`, at a third of the cost."""
    return [key for chunk in split_chunks(text) for key in _known[chunk][1]]


def spacy_tokens(text: str) -> list[str]:
    """Exactly spaCy's tokens, whitespace tokens included, as MS MARCO's scorer sees them."""
    return [text[start:end] for start, end in token_ranges(text)]


def _split_run(run: str) -> tuple[_Word, ...]:
    if run.isascii() and len(run) <= MAX_RUN:
        return tuple((start, end, run[start:end].lower()) for start, end in token_ranges(run))
    glyphs = list(run) if run.isascii() else _GLYPH.findall(run)
    # spaCy sees one character for each glyph. So it can't cut one, and it splits composed and
    # decomposed spellings alike.
    outline = run if run.isascii() else "".join(_compose(glyph)[0] for glyph in glyphs)
    cuts = {len(outline)}
    for at in range(0, len(outline), MAX_RUN):
        cuts.update(at + start for start, _ in token_ranges(outline[at : at + MAX_RUN]))
    for match in _UNSPACED.finditer(outline):
        cuts.update(match.span())
    offsets = [0, *itertools.accumulate(map(len, glyphs))]
    return tuple(
        (start, end, _compose(_compose(run[start:end]).casefold()))
        for start, end in itertools.pairwise(offsets[cut] for cut in sorted(cuts))
    )


def _bounds_and_keys(chunk: str) -> tuple[bytes, tuple[str, ...]]:
    words = [(run.start(), *word) for run in _RUN.finditer(chunk) for word in _split_run(run[0])]
    bounds = pack_items(chunk, [(at + start, at + end, 0) for at, start, end, _ in words])
    return bounds, tuple(key for *_, key in words)


_known = ChunkCache(_bounds_and_keys)


def _compose(text: str) -> str:
    # Sorting a huge pile of combining marks is quadratic, and no real word is this long.
    return unicodedata.normalize("NFC", text) if len(text) <= 4 * MAX_RUN else text


def _number_sentences(
    text: str, starts: list[int], ends: list[int], keys: list[str]
) -> Int[np.ndarray, "words"]:
    """A sentence ends at a blank line, or at a terminator and the quotes that close on it.

    Capitals are no part of the rule, since some corpora are in lower case.
    """
    opens = np.zeros(len(keys) + 1, np.int64)
    for index in [index + 1 for index, key in enumerate(keys) if key in _TERMINATORS]:
        if index > 1 and keys[index - 1] == "." and keys[index - 2] in _ABBREVIATIONS:
            continue
        while index < len(keys) and keys[index] in _CLOSERS and starts[index] == ends[index - 1]:
            index += 1
        if index < len(keys) and keys[index] not in _TERMINATORS:
            opens[index] = 1
    if blank_lines := [match.start() for match in _BLANK_LINE.finditer(text)]:
        opens[np.searchsorted(starts, blank_lines)] = 1
    opens[0] = 0
    return opens[:-1].cumsum()
