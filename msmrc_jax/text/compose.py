"""From one score for each word of a passage to the words of the answer."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from msmrc_jax.text.labels import runs

# For each sentence, its constituents as ranges of its own words; None where it has no tree.
Constituents = Mapping[int, Sequence[tuple[int, int]] | None]


def compose_ngrams(
    scores: Float[np.ndarray, "words"],
    sentences: Int[np.ndarray, "words"],
    n_max: int,
    threshold: float,
) -> Bool[np.ndarray, "words"]:
    """The union of all spans of up to `n_max` words whose geometric mean exceeds the threshold.

    No span crosses a sentence.
    """
    margins = _log_margins(scores, threshold)
    mask = margins > 0
    sums = margins
    for n in range(2, min(n_max, len(scores)) + 1):
        sums = sums[:-1] + margins[n - 1 :]
        passing = (sums > 0) & (sentences[: 1 - n] == sentences[n - 1 :])
        for shift in range(n):
            mask[shift : shift + len(passing)] |= passing
    return mask


def sentences_to_parse(
    scores: Float[np.ndarray, "words"],
    sentences: Int[np.ndarray, "words"],
    alpha: float,
    threshold: float,
) -> list[int]:
    """The sentences whose tree can change the answer.

    A mean lies between its extremes, so they have words on both sides of the threshold.
    """
    lengths = np.bincount(sentences)
    above = np.bincount(sentences, _log_margins(scores, threshold) > 0)
    mixed = np.flatnonzero((above > 0) & (above < lengths)).tolist()
    return [index for index in mixed if longest_constituent(alpha, lengths[index]) > 1]


def compose_constituents(
    scores: Float[np.ndarray, "words"],
    sentences: Int[np.ndarray, "words"],
    constituents: Constituents,
    alpha: float,
    threshold: float,
    n_max: int,
) -> Bool[np.ndarray, "words"]:
    """As `compose_ngrams`, over single words and constituents of up to `alpha` of a sentence.

    `constituents` must hold each of `sentences_to_parse`; None there falls back to n-grams.
    """
    margins = _log_margins(scores, threshold)
    mask = margins > 0
    for index in sentences_to_parse(scores, sentences, alpha, threshold):
        start, end = np.searchsorted(sentences, [index, index + 1]).tolist()
        ranges = constituents[index]
        if ranges is None:
            part = slice(start, end)
            mask[part] = compose_ngrams(scores[part], sentences[part], n_max, threshold)
            continue
        longest, own = longest_constituent(alpha, end - start), margins[start:end].tolist()
        for first, stop in ranges:
            if stop - first <= longest and sum(own[first:stop]) > 0:
                mask[start + first : start + stop] = True
    return mask


def compose_expected_overlap(
    scores: Float[np.ndarray, "words"], length_weight: float = 0.7, run_charge: float = 0.15
) -> Bool[np.ndarray, "words"]:
    """The non-empty set of words S with the highest expected overlap with the answer:

    (sum(scores[S]) - run_charge * runs(S)) / (len(S) + length_weight * sum(scores))
    """
    scores = np.asarray(scores, np.float64)
    mask = np.ones(len(scores), bool)
    total = float(scores.sum())
    if not total > run_charge:  # every set scores 0 or less, and the whole passage loses least
        return mask
    ratio = (total - run_charge) / (len(scores) + length_weight * total)
    while True:  # Dinkelbach's method: each round raises the ratio, until it is the highest
        chosen = _best_runs(scores - ratio, run_charge)
        if not chosen.any():
            return mask
        overlap = scores[chosen].sum() - run_charge * len(runs(chosen))
        better = overlap / (np.count_nonzero(chosen) + length_weight * total)
        if better <= ratio:
            return mask
        mask, ratio = chosen, better


def without_echoes(
    chosen: list[tuple[int, int]], scores: Float[np.ndarray, "words"], keys: Sequence[str]
) -> list[tuple[int, int]]:
    """Drops each unlikely span that only repeats the words of stronger ones.

    A model that is torn between two mentions of its answer gives both a middling score.
    """
    kept, said = [], set[str]()
    for first, stop in sorted(chosen, key=lambda span: -scores[span[0] : span[1]].sum()):
        content = {key for key in keys[first:stop] if key[0].isalnum()}
        if not (content and content <= said and scores[first:stop].mean() < 0.5):
            kept.append((first, stop))
            said |= content
    return sorted(kept)


def best_pointer_span(
    start_logits: Float[np.ndarray, "words"], end_logits: Float[np.ndarray, "words"], max_words: int
) -> tuple[int, int, float]:
    """The span of up to `max_words` with the highest start plus end logit, and that sum.

    Ties go to the earliest, then the shortest. The passage must not be empty.
    """
    width = min(max_words, len(end_logits))
    padded = np.concatenate([end_logits, np.full(width - 1, -np.inf)])
    ends = np.lib.stride_tricks.sliding_window_view(padded, width)
    first = int(np.argmax(start_logits + ends.max(axis=1)))
    last = first + int(ends[first].argmax())
    return first, last + 1, float(start_logits[first] + padded[last])


def best_sum_span(logits: Float[np.ndarray, "words"]) -> tuple[int, int, float]:
    """The non-empty span with the highest sum, and that sum.

    Ties go to the earliest end, then the shortest. The passage must not be empty.
    """
    # Kadane's scan: a difference of cumulative sums would lose the logits after a masked word.
    best, first, total = (0, 1, -math.inf), 0, 0.0
    for index, logit in enumerate(logits.tolist()):
        if total <= 0:
            first, total = index, 0.0
        total += logit
        if total > best[2]:
            best = (first, index + 1, total)
    return best


def _log_margins(
    scores: Float[np.ndarray, "words"], threshold: float
) -> Float[np.ndarray, "words"]:
    """A span's geometric mean exceeds the threshold when these sum to more than 0."""
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(scores, np.float64) / max(threshold, 1e-300))


def longest_constituent(alpha: float, length: int) -> int:
    return max(1, math.floor(alpha * length + 1e-9))  # 0.58 * 50 falls just short of 29


def _best_runs(gains: Float[np.ndarray, "words"], charge: float) -> Bool[np.ndarray, "words"]:
    """The set with the highest sum of gains, less a charge for each run.

    Viterbi over two states, keeping only the lead of "in" over "out".
    """
    leads, carried = [], -charge
    for gain in gains.tolist():
        lead = gain + carried
        leads.append(lead)
        carried = 0.0 if lead > 0 else -charge if lead < -charge else lead
    chosen, inside = [], False
    for lead in reversed(leads):
        inside = lead > (-charge if inside else 0)
        chosen.append(inside)
    return np.array(chosen[::-1], bool)
