"""Putting back the characters that a generator's tokenizer loses.

T5 has no piece for `<` or `µ`, and reads `10²` as `102`. Where generated text holds the damaged
form of something in the source, the source's characters replace it; any doubt becomes a warning.
"""

import collections
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msmrc_jax.text.tokenizer import Tokenizer

UNKNOWN = "\ufffd"
_CONTEXT = 24
_CHUNK = re.compile(r"[^\s(\[\"'](?:\S*[^\s.,;:!?)\]\"'])?")
_RUN = re.compile(r"[\w\u0300-\u036f⁄]+|[^\w\s]")
_SAFE = re.compile(r"[A-Za-z0-9.,;:!?()'\"$%/-]*")


class _Place(NamedTuple):
    text: str
    start: int
    end: int


def round_trip(tokenizer: Tokenizer, text: str) -> str:
    return tokenizer.decode(tokenizer.encode(text).ids.tolist(), UNKNOWN)


def survives(tokenizer: Tokenizer, text: str) -> bool:
    """Whether the tokenizer gives back the same characters, white space apart."""
    spellings = text, round_trip(tokenizer, text)
    return len({unicodedata.normalize("NFC", "".join(s.split())) for s in spellings}) == 1


def restore(
    tokenizer: Tokenizer, ids: Sequence[int], sources: Sequence[str]
) -> tuple[str, list[str]]:
    """The generated text with the source's characters, and warnings where that is not certain."""
    text, source = tokenizer.decode(ids, UNKNOWN), "\n".join(sources)
    places, warnings = _damaged_forms(tokenizer, source), []
    repairs: dict[tuple[int, int], str] = {}
    for form in sorted(places, key=len, reverse=True):
        for match in _pattern(form).finditer(text):
            if any(start < match.end() and match.start() < end for start, end in repairs):
                continue
            choices = _likeliest(match, places[form], source)
            if len(choices) == 1:
                repairs[match.span()] = choices[0]
            else:
                options = " or ".join(map(repr, choices[:3]))
                warnings.append(f"the tokenizer can't tell the source's {options} apart")
    for (start, end), original in sorted(repairs.items(), reverse=True):
        text = text[:start] + original + text[end:]
    if UNKNOWN in text and UNKNOWN not in source:
        warnings.append(f"{UNKNOWN} marks characters that the tokenizer can't spell")
    warnings += _left_out(text, places.get(UNKNOWN, []), source)
    return text, list(dict.fromkeys(warnings))


def _damaged_forms(tokenizer: Tokenizer, source: str) -> dict[str, list[_Place]]:
    """Where each damaged form comes from: whole chunks of the source, and the runs within them."""
    places, forms = collections.defaultdict(list), {}
    for chunk in _CHUNK.finditer(source):
        if _SAFE.fullmatch(chunk[0]):
            continue
        for start, end in {chunk.span(), *(m.span() for m in _RUN.finditer(source, *chunk.span()))}:
            text = source[start:end]
            if text not in forms:
                forms[text] = "" if survives(tokenizer, text) else round_trip(tokenizer, text)
            if forms[text]:
                places[forms[text]].append(_Place(text, start, end))
    return places


def _pattern(form: str) -> re.Pattern[str]:
    """The form as whole words. A model may write the unknown token, or skip it."""
    if not form.strip(UNKNOWN + " "):
        return re.compile(re.escape(form))
    body = f"{UNKNOWN}?".join(map(re.escape, form.split(UNKNOWN)))
    known = form.strip(UNKNOWN)
    before = r"(?<!\w)(?<!\d[.,])" if known[0].isalnum() else ""
    after = r"(?!\w|[.,]\d)" if known[-1].isalnum() else ""
    return re.compile(before + body + after)


def _likeliest(match: re.Match[str], damaged: list[_Place], source: str) -> list[str]:
    """The spellings in the source whose surroundings agree best with the match's."""
    intact = [_Place(m[0], *m.span()) for m in match.re.finditer(source) if m[0] == match[0]]
    before, after = _bare(match.string[: match.start()]), _bare(match.string[match.end() :])

    def agreement(place: _Place) -> int:
        left = _bare(source[max(place.start - _CONTEXT, 0) : place.start])
        right = _bare(source[place.end : place.end + _CONTEXT])
        return _shared(before[::-1], left[::-1]) + _shared(after, right)

    scored = [(agreement(place), place.text) for place in damaged + intact]
    best = max(score for score, _ in scored)
    return sorted({text for score, text in scored if score == best})


def _left_out(text: str, places: list[_Place], source: str) -> Iterator[str]:
    """Warns where the answer has a number, or both neighbours, of a sign that it lacks."""
    for place in places:
        before = source[max(place.start - _CONTEXT, 0) : place.start].split()[-1:]
        after = source[place.end : place.end + _CONTEXT].split()[:1]
        neighbours = [word.strip(".,;:()") for word in before + after]
        numbers = [word for word in neighbours if re.search(r"\d", word)]
        wanted = [*numbers, " ".join(neighbours)] if len(neighbours) == 2 else numbers
        quoted = next((word for word in wanted if word and _pattern(word).search(text)), None)
        if quoted and place.text not in text:
            yield f"the source has {place.text!r}, which the tokenizer can't spell, at {quoted!r}"


def _bare(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def _shared(a: str, b: str) -> int:
    return next(
        (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )
