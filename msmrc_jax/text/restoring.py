"""Puts back the characters that a generator's tokenizer loses.

T5 has no piece for `<` or `µ`, and reads `10²` as `102`. Where generated text holds the damaged
form of something in the source, the source's characters replace it; any doubt becomes a warning.
"""

import collections
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Prefix

from msmrc_jax.text.tokenizer import Tokenizer

UNKNOWN = "\ufffd"
# How many characters on each side of a spelling are compared with the generated text.
_CONTEXT = 24
_CHOICES_SHOWN = 3
# Text between spaces, without the brackets, quotes and punctuation around it.
_CHUNK = re.compile(r"[^\s(\[\"'](?:\S*[^\s.,;:!?)\]\"'])?")
# A word or a single symbol within a chunk.
_PART = re.compile(r"[\w\u0300-\u036f⁄]+|[^\w\s]")
# Text that every generator's tokenizer can spell.
_SAFE = re.compile(r"[A-Za-z0-9.,;:!?()'\"$%/-]*")


class _Spelling(NamedTuple):
    """Some text as the source spells it, and where."""

    text: str
    start: int
    end: int


def round_trip(tokenizer: Tokenizer, text: str) -> str:
    """The text after encoding and decoding, with `UNKNOWN` for what has no piece."""
    return tokenizer.decode(tokenizer.encode(text).ids.tolist(), UNKNOWN)


def survives(tokenizer: Tokenizer, text: str) -> bool:
    """Whether the tokenizer gives back the same characters, white space apart."""
    return _without_spaces(round_trip(tokenizer, text)) == _without_spaces(text)


def unknown_share(tokenizer: Tokenizer, text: str) -> float:
    """The share of a text's letters that reach the model only as the unknown token."""
    if tokenizer.unknown_id is None or text.isascii():
        return 0.0
    pieces = tokenizer.encode(text)
    is_unknown = pieces.ids == tokenizer.unknown_id
    ranges = zip(pieces.starts[is_unknown], pieces.ends[is_unknown], strict=True)
    lost = "".join(text[start:end] for start, end in ranges)
    return sum(map(str.isalpha, lost)) / max(sum(map(str.isalpha, text)), 1)


def restore(
    tokenizer: Tokenizer, ids: Sequence[int], sources: Sequence[str]
) -> tuple[str, list[str]]:
    """Decodes `ids` with the sources' own characters. Returns the text, and any warnings."""
    text = tokenizer.decode(ids, UNKNOWN)
    source = "\n".join(sources)
    spellings_of = _damaged_forms(tokenizer, source)

    warnings = []
    repairs: dict[tuple[int, int], str] = {}  # From a range of `text` to its replacement.
    for form in sorted(spellings_of, key=len, reverse=True):
        for match in _pattern(form).finditer(text):
            if any(start < match.end() and match.start() < end for start, end in repairs):
                continue
            choices = _likeliest_spellings(match, spellings_of[form], source)
            if len(choices) == 1:
                repairs[match.span()] = choices[0]
            else:
                options = " or ".join(map(repr, choices[:_CHOICES_SHOWN]))
                warnings.append(f"the tokenizer can't tell the source's {options} apart")
    for (start, end), original in sorted(repairs.items(), reverse=True):
        text = text[:start] + original + text[end:]

    if UNKNOWN in text and UNKNOWN not in source:
        warnings.append(f"{UNKNOWN} marks characters that the tokenizer can't spell")
    warnings += _missing_symbol_warnings(text, spellings_of.get(UNKNOWN, []), source)
    return text, list(dict.fromkeys(warnings))


def _damaged_forms(tokenizer: Tokenizer, source: str) -> dict[str, list[_Spelling]]:
    """From what the tokenizer makes of a chunk or of a part of one, to the source's spellings."""
    spellings_of = collections.defaultdict(list)
    damaged_form: dict[str, str] = {}  # Empty for a text that survives.
    for chunk in _CHUNK.finditer(source):
        if _SAFE.fullmatch(chunk[0]):
            continue
        parts = (part.span() for part in _PART.finditer(source, *chunk.span()))
        for start, end in {chunk.span(), *parts}:
            text = source[start:end]
            if text not in damaged_form:
                is_intact = survives(tokenizer, text)
                damaged_form[text] = "" if is_intact else round_trip(tokenizer, text)
            if damaged_form[text]:
                spellings_of[damaged_form[text]].append(_Spelling(text, start, end))
    return spellings_of


def _pattern(form: str) -> re.Pattern[str]:
    """Matches `form` as whole words or numbers. A model may write an unknown token, or skip it."""
    if not form.strip(UNKNOWN + " "):
        return re.compile(re.escape(form))
    body = f"{UNKNOWN}?".join(map(re.escape, form.split(UNKNOWN)))
    known = form.strip(UNKNOWN)
    before = r"(?<!\w)(?<!\d[.,])" if known[0].isalnum() else ""
    after = r"(?!\w|[.,]\d)" if known[-1].isalnum() else ""
    return re.compile(before + body + after)


def _likeliest_spellings(match: re.Match[str], damaged: list[_Spelling], source: str) -> list[str]:
    """The source's spellings whose surroundings agree best with those of a generated `match`.

    The source may also hold the match as it is: a real "102" beside a "10²".
    """
    intact = [
        _Spelling(found[0], *found.span())
        for found in match.re.finditer(source)
        if found[0] == match[0]
    ]
    generated_before = _letters_and_digits(match.string[: match.start()])[::-1]
    generated_after = _letters_and_digits(match.string[match.end() :])

    def agreement(spelling: _Spelling) -> int:
        before, after = map(_letters_and_digits, _surroundings(spelling, source))
        same_before = Prefix.similarity(generated_before, before[::-1])
        return same_before + Prefix.similarity(generated_after, after)

    scored = [(agreement(spelling), spelling.text) for spelling in damaged + intact]
    best = max(score for score, _ in scored)
    return sorted({text for score, text in scored if score == best})


def _missing_symbol_warnings(text: str, symbols: list[_Spelling], source: str) -> Iterator[str]:
    """Warns where `text` lacks a symbol but has a number beside it, or both its neighbours."""
    for symbol in symbols:
        if symbol.text in text:
            continue
        before, after = _surroundings(symbol, source)
        neighbours = [word.strip(".,;:()") for word in before.split()[-1:] + after.split()[:1]]
        clues = [word for word in neighbours if re.search(r"\d", word)]
        if len(neighbours) == 2:
            clues.append(" ".join(neighbours))
        found = next((clue for clue in clues if clue and _pattern(clue).search(text)), None)
        if found:
            yield f"the source has {symbol.text!r}, which the tokenizer can't spell, at {found!r}"


def _surroundings(spelling: _Spelling, source: str) -> tuple[str, str]:
    before = source[max(spelling.start - _CONTEXT, 0) : spelling.start]
    after = source[spelling.end : spelling.end + _CONTEXT]
    return before, after


def _letters_and_digits(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def _without_spaces(text: str) -> str:
    return unicodedata.normalize("NFC", "".join(text.split()))
