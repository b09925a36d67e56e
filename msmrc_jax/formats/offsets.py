"""Finds an answer in its passage, near the offset that the file gives for it."""

import array
import bisect
import functools
import itertools
import re
import unicodedata
from typing import Any, NamedTuple

from msmrc_jax.errors import InputError


class MarkedAnswer(NamedTuple):
    """An answer's text, and where the file says that it starts, if it says."""

    text: str
    start: int | None


def parse_offset(value: Any) -> int | None:
    """Reads an `answer_start`. A blank, NaN or -1 means that there is none."""
    text = re.sub(r",(?=\d{3})|\.00?$", "", str(value).strip())  # A sheet may show 1,200.00.
    if text in ("None", "nan", "", "-1"):
        return None
    if not re.fullmatch(r"\d{1,9}", text):
        raise InputError(f"`answer_start` is {value!r:.40}; it must be a whole number")
    return int(text)


def locate(text: str, start: int, passage: str) -> tuple[int, int]:
    """Returns the start and end of the passage's own characters that spell the answer.

    Offsets drift when a passage is trimmed, or when they were counted in bytes or UTF-16 units,
    so the nearest match is taken. Annotation tools also alter white space, letter case and Unicode
    composition. A match that differs in those counts if it is at the offset, or if none is exact.
    """
    if passage.startswith(text, start):
        return start, start + len(text)
    loose = _locate_loosely(text, start, passage)
    if loose is not None and loose[0] == start:
        return loose
    exact_start = _nearest(text, start, passage)
    if exact_start is not None:
        return exact_start, exact_start + len(text)
    if loose is None:
        raise InputError(
            f"the answer {text!r:.80} is not in the passage; correct it or drop `answer_start`"
        )
    return loose


def _locate_loosely(text: str, start: int, passage: str) -> tuple[int, int] | None:
    folded_text = "".join(map(_fold, text))
    folded_passage, folded_offsets = _fold_passage(passage)
    found = _nearest(folded_text, folded_offsets[min(start, len(passage))], folded_passage)
    if found is None or not folded_text:
        return None
    first = bisect.bisect_right(folded_offsets, found) - 1
    return first, bisect.bisect_left(folded_offsets, found + len(folded_text))


def _nearest(text: str, start: int, passage: str) -> int | None:
    """Returns where the occurrence of `text` that is nearest to `start` begins."""
    before = passage[: start + len(text)]
    # Searching a reversed copy takes linear time, which `rfind` does not promise.
    from_end = before[::-1].find(text[::-1])
    earlier = len(before) - len(text) - from_end if from_end >= 0 else -1
    found = [position for position in (earlier, passage.find(text, start)) if position >= 0]
    return min(found, key=lambda position: abs(position - start), default=None)


@functools.lru_cache(maxsize=1)  # A passage's questions come one after another.
def _fold_passage(passage: str) -> tuple[str, "array.array[int]"]:
    """Returns the folded text, and what each offset in `passage` becomes in it."""
    pieces = list(map(_fold, passage))
    return "".join(pieces), array.array("i", itertools.accumulate(map(len, pieces), initial=0))


@functools.lru_cache(maxsize=1 << 16)
def _fold(character: str) -> str:
    """Returns a character decomposed and in lower case, or "" if it is a space or invisible."""
    if character.isspace() or unicodedata.category(character) == "Cf":
        return ""
    return unicodedata.normalize("NFD", character.casefold())
