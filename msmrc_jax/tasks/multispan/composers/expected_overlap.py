"""Our default composer: the set of words with the highest expected overlap with the answer.

Taking the word scores as probabilities, the expected overlap of a set S is the ratio

    (sum(scores[S]) - run_charge * runs(S)) / (len(S) + length_weight * sum(scores))

Dinkelbach's method maximises it. Given the best ratio so far, it finds the set with the highest sum
of `score - ratio`, less the charges. That set has a higher ratio, unless none does.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from msmrc_jax.tasks.extractive.compose import SpanChoice
from msmrc_jax.tasks.multispan.span_composer import SpanComposer
from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.text.words import runs

# Passages of similar length are padded into one array of at most this many cells.
BUCKET_CELLS = 2**16
# Fewer passages than this are faster one by one, in plain Python.
MIN_BUCKET = 16


class ExpectedOverlapComposer(SpanComposer):
    """Reads the settings `length_weight` and `run_charge`."""

    def choose(self, passage: PassageScores) -> Bool[np.ndarray, " words"]:
        (choice,) = self.choose_batch([passage])
        chosen = np.zeros(len(passage.words), bool)
        for first, stop in choice.ranges:
            chosen[first:stop] = True
        return chosen

    def choose_batch(self, passages: Sequence[PassageScores]) -> list[SpanChoice]:
        masks = compose_expected_overlap_batch(
            [passage.word_scores for passage in passages],
            self.settings.length_weight,
            self.settings.run_charge,
        )
        return [
            SpanChoice(without_repeats(runs(mask), passage.word_scores, passage.words.keys))
            for mask, passage in zip(masks, passages, strict=True)
        ]

    def tuning_grid(self) -> list[dict[str, Any]]:
        return [
            {"length_weight": weight, "run_charge": charge}
            for weight, charge in itertools.product((0.4, 0.7, 1.0, 1.4), (0.15, 0.5))
        ]


COMPOSER = ExpectedOverlapComposer


def without_repeats(
    spans: list[tuple[int, int]], scores: Float[np.ndarray, " words"], keys: Sequence[str]
) -> list[tuple[int, int]]:
    """Drops each unlikely span that only repeats the words of stronger spans.

    A model that is torn between two mentions of its answer gives both a middling score. `keys` are
    the passage's words, in the form in which they are compared.
    """
    kept = []
    words_kept: set[str] = set()
    for first, stop in sorted(spans, key=lambda span: -scores[span[0] : span[1]].sum()):
        words = {key for key in keys[first:stop] if key[0].isalnum()}
        is_repeat = bool(words) and words <= words_kept
        if is_repeat and scores[first:stop].mean() < 0.5:
            continue
        kept.append((first, stop))
        words_kept |= words
    return sorted(kept)


def compose_expected_overlap(
    scores: Float[np.ndarray, " words"], length_weight: float = 0.7, run_charge: float = 0.15
) -> Bool[np.ndarray, " words"]:
    """Marks the non-empty set of words with the highest expected overlap."""
    scores = np.asarray(scores, np.float64)
    total = float(scores.sum())
    best = np.ones(len(scores), bool)
    if not total > run_charge:
        # No set has a positive ratio, and the whole passage loses least.
        return best
    best_ratio = (total - run_charge) / (len(scores) + length_weight * total)
    while True:
        candidate = _best_runs(scores - best_ratio, run_charge)
        if not candidate.any():
            return best
        overlap = scores[candidate].sum() - run_charge * len(runs(candidate))
        ratio = overlap / (np.count_nonzero(candidate) + length_weight * total)
        if ratio <= best_ratio:
            return best
        best = candidate
        best_ratio = ratio


def _best_runs(gains: Float[np.ndarray, " words"], charge: float) -> Bool[np.ndarray, " words"]:
    """Marks the set of words with the highest sum of gains, less a charge for each run.

    This is Viterbi's algorithm with two states: a word is in the set, or out. Only the difference
    between their best totals matters, which is called the word's lead.
    """
    leads = []
    # What the next word inherits: 0 if it can extend a run, down to -charge if it must start one.
    carried = -charge
    for gain in gains.tolist():
        lead = gain + carried
        leads.append(lead)
        if lead > 0:
            carried = 0.0
        elif lead < -charge:
            carried = -charge
        else:
            carried = lead

    # Backwards, a word that trails by less than the charge joins the run that follows it.
    chosen = []
    is_in = False
    for lead in reversed(leads):
        is_in = lead > (-charge if is_in else 0)
        chosen.append(is_in)
    return np.array(chosen[::-1], bool)


def compose_expected_overlap_batch(
    scores: Sequence[Float[np.ndarray, " _words"]],
    length_weight: float = 0.7,
    run_charge: float = 0.15,
) -> list[Bool[np.ndarray, " _words"]]:
    """`compose_expected_overlap` for each passage, vectorised over passages of similar length."""
    lengths = [len(passage) for passage in scores]
    pending = sorted(range(len(scores)), key=lengths.__getitem__)
    masks = {}
    while pending:
        longest = lengths[pending[-1]]
        bucket_size = min(len(pending), BUCKET_CELLS // longest) if longest else 0
        if bucket_size < MIN_BUCKET:
            index = pending.pop()
            masks[index] = compose_expected_overlap(scores[index], length_weight, run_charge)
            continue
        bucket = pending[-bucket_size:]
        del pending[-bucket_size:]
        is_word = np.arange(longest) < np.array([lengths[index] for index in bucket])[:, None]
        padded = np.zeros(is_word.shape)
        padded[is_word] = np.concatenate([scores[index] for index in bucket])
        # Transposed and copied, so that a step along the words reads contiguous memory.
        by_column = _compose_columns(padded.T.copy(), is_word.T.copy(), length_weight, run_charge)
        for index, mask in zip(bucket, by_column.T.copy(), strict=True):
            masks[index] = mask[: lengths[index]]
    return [masks[index] for index in range(len(scores))]


def _compose_columns(
    scores: Float[np.ndarray, "words passages"],
    is_word: Bool[np.ndarray, "words passages"],
    length_weight: float,
    run_charge: float,
) -> Bool[np.ndarray, "words passages"]:
    """Dinkelbach's method on every column. Padding scores 0, so no positive ratio selects it."""
    totals = scores.sum(axis=0)
    answer_sizes = length_weight * totals
    whole_ratios = _ratios(is_word, scores, answer_sizes, run_charge)
    # An infinite ratio can't be beaten, so a passage with no positive ratio stays whole.
    whole_ratios[~(totals > run_charge)] = np.inf
    # A good first guess saves two rounds.
    guess = scores > scores.max(axis=0) / 2
    guess_ratios = _ratios(guess, scores, answer_sizes, run_charge)
    best = np.where(guess_ratios > whole_ratios, guess, is_word)
    best_ratios = np.fmax(whole_ratios, guess_ratios)

    # The columns of `best` that may still improve. The other arrays shrink to hold only these.
    unconverged = np.arange(len(totals))
    while len(unconverged):
        candidates = _best_runs_in_columns(scores - best_ratios, run_charge)
        ratios = _ratios(candidates, scores, answer_sizes, run_charge)
        improved = ratios > best_ratios
        unconverged = unconverged[improved]
        best[:, unconverged] = candidates[:, improved]
        best_ratios = ratios[improved]
        answer_sizes = answer_sizes[improved]
        scores = scores.compress(improved, axis=1)
    return best


def _ratios(
    chosen: Bool[np.ndarray, "words passages"],
    scores: Float[np.ndarray, "words passages"],
    answer_sizes: Float[np.ndarray, " passages"],
    run_charge: float,
) -> Float[np.ndarray, " passages"]:
    """Each column's expected overlap, less its charges, over its size plus the answer's."""
    run_starts = chosen[1:] & ~chosen[:-1]
    run_counts = chosen[0] + run_starts.sum(axis=0, dtype=np.int32)
    overlaps = np.einsum("wp,wp->p", scores, chosen) - run_charge * run_counts
    sizes = np.maximum(chosen.sum(axis=0, dtype=np.int32), 1)
    return overlaps / (sizes + answer_sizes)


def _best_runs_in_columns(
    gains: Float[np.ndarray, "words passages"], charge: float
) -> Bool[np.ndarray, "words passages"]:
    """`_best_runs` on every column, one word at a time. It overwrites `gains`."""
    leads = gains
    floor = np.full(leads.shape[1], -float(charge))
    ceiling = np.zeros(leads.shape[1])
    carried = floor.copy()
    for lead in leads:
        lead += carried
        np.maximum(lead, floor, out=carried)
        np.minimum(carried, ceiling, out=carried)

    # The backward pass, as a scan whose stride doubles: a word is in if it leads, or if it and all
    # the words up to a leading one trail by less than the charge.
    chosen = leads > 0
    can_join = leads > -charge
    stride = 1
    while stride < len(leads) and (can_join & ~chosen).any():
        chosen[:-stride] |= can_join[:-stride] & chosen[stride:]
        can_join[:-stride] &= can_join[stride:]
        stride *= 2
    return chosen
