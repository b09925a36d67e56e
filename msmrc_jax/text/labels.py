"""Training targets: the words of a passage that spell out a free-form answer."""

import collections
import functools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Bool

from msmrc_jax.text.words import Words, word_keys

# (-matches, runs, last position, positions): the smallest is the best.
_Chain = tuple[int, int, int, tuple[int, ...]]
# From the answer's keys, a function that gives the overlap with each prefix of some words.
_Overlaps = Callable[[Iterable[str]], Iterator[int]]


def runs(mask: Bool[np.ndarray, "words"]) -> list[tuple[int, int]]:
    """The `(first, stop)` range of each run of true values."""
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    edges = (padded[1:] != padded[:-1]).nonzero()[0].tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def align(passage_keys: Sequence[str], answer_keys: Sequence[str]) -> Bool[np.ndarray, "words"]:
    """Marks a longest common subsequence: fewest runs, then tightest, then earliest."""
    mask = np.zeros(len(passage_keys), bool)
    present = set(answer_keys).intersection(passage_keys)
    answer = [key for key in answer_keys if key in present]
    if not answer:
        return mask
    first = _find(passage_keys, answer)
    if first >= 0:
        mask[first : first + len(answer)] = True
    else:
        mask[list(_best_chain(passage_keys, answer))] = True
    return mask


def label_words(words: Words, answers: Sequence[str]) -> tuple[Bool[np.ndarray, "words"], float]:
    """Labels from the best-covered answer, and the share of that answer's words that they cover.

    Punctuation alone is no evidence: "No." does not label a full stop.
    """
    best, coverage = np.zeros(len(words), bool), 0.0
    for answer in answers:
        keys = word_keys(answer)
        mask = align(words.keys, keys)
        marked = mask.nonzero()[0].tolist()
        if any(_is_content(words.keys[i]) for i in marked) and len(marked) / len(keys) > coverage:
            best, coverage = mask, len(marked) / len(keys)
    return best, coverage


def best_rouge_span(words: Words, answers: Sequence[str]) -> tuple[int, int] | None:
    """The span with the highest ROUGE-L against any one answer: shortest, then earliest.

    It must share more than punctuation with that answer. None if no span does.
    """
    best = _best_span(words, answers, _subsequence_overlaps, 25, 36)  # beta squared is 36/25
    return best[0] if best else None


def best_f1_span(words: Words, answers: Sequence[str]) -> tuple[tuple[int, int], float] | None:
    """As `best_rouge_span` for bag-of-words F1, which is given too."""
    return _best_span(words, answers, _bag_overlaps, 1, 1)


@functools.lru_cache(maxsize=2**14)
def _is_content(key: str) -> bool:
    return any(not unicodedata.category(char).startswith("P") for char in key)


def _find(passage: Sequence[str], answer: Sequence[str]) -> int:
    """Where the answer first occurs word for word, or -1."""
    haystack = f" {' '.join(passage)} "  # No word holds a space.
    at = haystack.find(f" {' '.join(answer)} ")
    return at if at < 0 else haystack.count(" ", 0, at)


def _best_chain(passage: Sequence[str], answer: Sequence[str]) -> tuple[int, ...]:
    """Walks the passage backwards, keeping the best chain of matches for each answer suffix."""
    slots = collections.defaultdict(list)
    for slot in reversed(range(len(answer))):
        slots[answer[slot]].append(slot)
    empty: _Chain = (0, 0, 0, ())
    best = [empty] * (len(answer) + 1)
    winner = empty
    neighbours: list[tuple[int, _Chain]] = []  # the chains that start at the next word
    for position in reversed(range(len(passage))):
        if passage[position] not in slots:
            neighbours = []
            continue
        chains = []
        joined = empty
        for slot in slots[passage[position]]:
            while neighbours and neighbours[-1][0] > slot:
                joined = min(joined, neighbours.pop()[1])
            matches, count, last, path = best[slot + 1]
            apart = (matches, count + 1, last if path else position, path)
            matches, count, last, path = min(apart, joined) if joined is not empty else apart
            path = (position, *path)
            chains.append((slot, (matches - 1, count, last, path)))
            if matches <= winner[0] + 1:
                winner = min(winner, (matches - 1, count, last - position, path))
        for slot, chain in chains:
            while slot >= 0 and chain < best[slot]:
                best[slot] = chain
                slot -= 1
        neighbours = chains[::-1]
    return winner[3]


def _subsequence_overlaps(answer: Sequence[str]) -> _Overlaps:
    """Bit-parallel LCS (Hyyrö, 2004), since rapidfuzz gives no length for each prefix."""
    full = (1 << len(answer)) - 1
    bits: dict[str, int] = collections.defaultdict(int)
    for slot, key in enumerate(answer):
        bits[key] |= 1 << slot

    def overlaps(keys: Iterable[str]) -> Iterator[int]:
        unmatched = full
        for key in keys:
            hits = unmatched & bits[key]
            unmatched = ((unmatched + hits) | (unmatched - hits)) & full
            yield len(answer) - unmatched.bit_count()

    return overlaps


def _bag_overlaps(answer: Sequence[str]) -> _Overlaps:
    counts = dict(collections.Counter(answer))

    def overlaps(keys: Iterable[str]) -> Iterator[int]:
        left, overlap = counts.copy(), 0
        for key in keys:
            left[key] -= 1
            overlap += left[key] >= 0
            yield overlap

    return overlaps


def _best_span(
    words: Words,
    answers: Sequence[str],
    measure: Callable[[Sequence[str]], _Overlaps],
    span_weight: int,
    answer_weight: int,
) -> tuple[tuple[int, int], float] | None:
    """Maximises an F-measure: the overlap over a weighted mean of the two lengths.

    The weights are integers so that equal scores tie exactly.
    """
    scale = span_weight + answer_weight
    found = []  # (-score, length, first) for each answer
    for answer in answers:
        keys = word_keys(answer)
        shared = set(keys).intersection(words.keys)
        content = {key for key in shared if _is_content(key)}
        if not content:
            continue
        if (first := _find(words.keys, keys)) >= 0:
            found.append((-1.0, len(keys), first))
            continue
        # The best span starts and ends on a shared word.
        hits = [i for i, key in enumerate(words.keys) if key in shared]
        hit_keys = [words.keys[i] for i in hits]
        overlaps, base = measure(keys), answer_weight * len(keys)
        # The overlap of all that follows each hit, which no span from there can exceed.
        ceilings = list(measure(keys[::-1])(reversed(hit_keys)))[::-1]
        first = next(i for i in hits if words.keys[i] in content)
        best = (-scale / (span_weight + base), 1, first)
        # Starting where the answer does finds a good span soon, which cuts the others short.
        opening = next(key for key in keys if key in shared)
        for start, first in sorted(enumerate(hits), key=lambda hit: hit_keys[hit[0]] != opening):
            most, tail, has_content = ceilings[start], range(start, len(hits)), False
            if -scale * most / (span_weight * most + base) > best[0]:
                continue
            for end, overlap in enumerate(overlaps(map(hit_keys.__getitem__, tail)), start):
                length = hits[end] - first + 1
                size = span_weight * length + base
                if -scale * most / (size + span_weight * (most - overlap)) > best[0]:
                    break  # nothing longer can win, which keeps the search linear in the passage
                has_content = has_content or hit_keys[end] in content
                if has_content and (score := -scale * overlap / size) <= best[0]:
                    best = min(best, (score, length, first))
        found.append(best)
    if not found:
        return None
    score, length, first = min(found)
    return (first, first + length), -score
