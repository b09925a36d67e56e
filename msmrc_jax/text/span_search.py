"""Finds the one span of a passage that is most like an answer, by ROUGE-L or bag-of-words F1.

Both texts are lists of word keys, and work is counted in steps as in `text.alignment`.
"""

import collections
import functools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from msmrc_jax.text.alignment import approximate_alignment, find_verbatim

# Given words, yields the answer's overlap with the first, with the first two, and so on.
_PrefixOverlaps = Callable[[Iterable[str]], Iterator[int]]

# A step's integer arithmetic takes twice as long for an answer of this many words.
_WORDS_PER_STEP = 2000
# The fixed costs of the exact search, in steps.
_SETUP_STEPS_PER_HIT = 2
_STEPS_PER_START = 3
# The approximate search looks within a stretch of this many times the answer's length.
_WINDOW_FACTOR = 8


class Candidate(NamedTuple):
    """A scored span. The smallest is the best: the highest score, then shortest, then earliest."""

    minus_score: float
    length: int
    first: int


class FMeasure(NamedTuple):
    """The overlap of a span and an answer, over a weighted mean of their lengths.

    The weights are integers, so that equal scores tie exactly.
    """

    overlaps_with: Callable[[Sequence[str]], _PrefixOverlaps]
    span_weight: int
    answer_weight: int

    def score(self, overlap: int, span_length: int, answer_length: int) -> float:
        size = self.span_weight * span_length + self.answer_weight * answer_length
        return (self.span_weight + self.answer_weight) * overlap / size


def best_span(
    passage: Sequence[str], answer: Sequence[str], measure: FMeasure, max_steps: int
) -> Candidate | None:
    """The best span that shares more than punctuation with the answer, if there is one.

    If the exact search takes over `max_steps`, the span is a good one, but perhaps not the best.
    """
    shared = set(answer).intersection(passage)
    content = set(filter(is_content, shared))
    if not content:
        return None
    first = find_verbatim(passage, answer)
    if first is not None:
        return Candidate(-1.0, len(answer), first)

    best, is_exact = _branch_and_bound(passage, answer, shared, content, measure, max_steps)
    if is_exact:
        return best
    aligned = _span_of_alignment(passage, answer, measure, max_steps)
    if aligned and content.intersection(passage[aligned.first : aligned.first + aligned.length]):
        return min(best, aligned)
    return best


@functools.lru_cache(maxsize=2**14)
def is_content(key: str) -> bool:
    """Whether a word is more than punctuation."""
    return any(not unicodedata.category(char).startswith("P") for char in key)


def _branch_and_bound(
    passage: Sequence[str],
    answer: Sequence[str],
    shared: set[str],
    content: set[str],
    measure: FMeasure,
    max_steps: int,
) -> tuple[Candidate, bool]:
    """The best span that was found within `max_steps`, and whether the search finished."""
    # The best span starts and ends on a hit, which is a word that the answer has too.
    hits = [position for position, key in enumerate(passage) if key in shared]
    hit_keys = [passage[position] for position in hits]
    first_content = next(position for position in hits if passage[position] in content)
    best = Candidate(-measure.score(1, 1, len(answer)), 1, first_content)
    steps_left = max_steps / (1 + len(answer) / _WORDS_PER_STEP) - _SETUP_STEPS_PER_HIT * len(hits)
    if steps_left < 0:
        return best, False

    overlaps = measure.overlaps_with(answer)
    # No span from a hit can overlap more than the whole rest of the passage does.
    ceilings = _suffix_overlaps(measure, answer, hit_keys)
    # Starting where the answer starts finds a good span soon, which cuts the other tries short.
    opening = next(key for key in answer if key in shared)
    starts = sorted(range(len(hits)), key=lambda hit: hit_keys[hit] != opening)

    # `measure.score` is written out below, since a call would double the cost of a step.
    span_weight = measure.span_weight
    total_weight = span_weight + measure.answer_weight
    answer_size = measure.answer_weight * len(answer)
    best_score = -best.minus_score
    for first_hit in starts:
        ceiling = ceilings[first_hit]
        # The best case is a span of `ceiling` words that all match.
        if total_weight * ceiling / (span_weight * ceiling + answer_size) < best_score:
            continue
        first = hits[first_hit]
        has_content = False
        following_keys = map(hit_keys.__getitem__, range(first_hit, len(hits)))
        for last_hit, overlap in enumerate(overlaps(following_keys), first_hit):
            length = hits[last_hit] - first + 1
            size = span_weight * length + answer_size
            # The score if every further word matched, up to the ceiling.
            if total_weight * ceiling / (size + span_weight * (ceiling - overlap)) < best_score:
                break
            has_content = has_content or hit_keys[last_hit] in content
            score = total_weight * overlap / size
            if has_content and score >= best_score:
                best = min(best, Candidate(-score, length, first))
                best_score = score
        steps_left -= last_hit - first_hit + _STEPS_PER_START
        if steps_left < 0:
            return best, False
    return best, True


def _suffix_overlaps(measure: FMeasure, answer: Sequence[str], keys: Sequence[str]) -> list[int]:
    """The answer's overlap with `keys[index:]`, for each index."""
    # With both texts reversed, a suffix becomes a prefix.
    prefix_overlaps = measure.overlaps_with(answer[::-1])
    shortest_first = list(prefix_overlaps(reversed(keys)))
    return shortest_first[::-1]


def _span_of_alignment(
    passage: Sequence[str], answer: Sequence[str], measure: FMeasure, max_steps: int
) -> Candidate | None:
    """The best span between two matches of one alignment, with only those matches as its overlap.

    This is Dinkelbach's method. A span beats a score s if its matches, less s times its weighted
    length, exceed a constant. The span that does so by the most is found in linear time.
    """
    max_width = _WINDOW_FACTOR * len(answer)
    positions = np.array(approximate_alignment(passage, answer, max_steps, max_width))
    if not len(positions):
        return None
    span_share = measure.span_weight / (measure.span_weight + measure.answer_weight)
    best = Candidate(0.0, 0, 0)
    while True:
        best_score = -best.minus_score
        gains = np.arange(len(positions)) - best_score * span_share * positions
        end = int(np.argmax(gains - np.minimum.accumulate(gains)))
        start = int(np.argmin(gains[: end + 1]))
        length = int(positions[end] - positions[start]) + 1
        score = measure.score(end - start + 1, length, len(answer))
        if score <= best_score:
            return best
        best = Candidate(-score, length, int(positions[start]))


def _subsequence_overlaps(answer: Sequence[str]) -> _PrefixOverlaps:
    """Bit-parallel LCS (Hyyrö, 2004), since rapidfuzz gives no length for each prefix."""
    all_bits = (1 << len(answer)) - 1
    bits_of: dict[str, int] = collections.defaultdict(int)
    for index, key in enumerate(answer):
        bits_of[key] |= 1 << index

    def overlaps(keys: Iterable[str]) -> Iterator[int]:
        unmatched = all_bits
        for key in keys:
            matches = unmatched & bits_of[key]
            unmatched = ((unmatched + matches) | (unmatched - matches)) & all_bits
            yield len(answer) - unmatched.bit_count()

    return overlaps


def _bag_overlaps(answer: Sequence[str]) -> _PrefixOverlaps:
    available = collections.Counter(answer)

    def overlaps(keys: Iterable[str]) -> Iterator[int]:
        seen: dict[str, int] = {}
        overlap = 0
        for key in keys:
            seen[key] = count = seen.get(key, 0) + 1
            overlap += count <= available[key]
            yield overlap

    return overlaps


# MS MARCO's beta is 1.2, whose square is 36/25.
ROUGE_L = FMeasure(_subsequence_overlaps, span_weight=25, answer_weight=36)
BAG_OF_WORDS_F1 = FMeasure(_bag_overlaps, span_weight=1, answer_weight=1)
