"""The composers for many passages at once, where NumPy's cost for each call would dominate."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from msmrc_jax.text.compose import compose_expected_overlap, compose_ngrams

# Passages are padded in groups of like length, of at most this many cells.
GROUP_CELLS = 2**16
# Below this many passages, a step along all of them costs more than a step along each.
MIN_GROUP = 16


def compose_ngrams_batch(
    scores: Sequence[Float[np.ndarray, "_words"]],
    sentences: Sequence[Int[np.ndarray, "_words"]],
    n_max: int,
    threshold: float,
) -> list[Bool[np.ndarray, "_words"]]:
    """`compose_ngrams` for each passage."""
    if not scores:
        return []
    edges = [0, *itertools.accumulate(map(len, scores))]
    # A passage has no more sentences than words, so these numbers never collide.
    numbers = np.concatenate(sentences) + np.repeat(edges[:-1], np.diff(edges))
    mask = compose_ngrams(np.concatenate(scores), numbers, n_max, threshold)
    return [mask[start:end] for start, end in itertools.pairwise(edges)]


def compose_expected_overlap_batch(
    scores: Sequence[Float[np.ndarray, "_words"]],
    length_weight: float = 0.7,
    run_charge: float = 0.15,
) -> list[Bool[np.ndarray, "_words"]]:
    """`compose_expected_overlap` for each passage."""
    lengths = [len(passage) for passage in scores]
    waiting = sorted(range(len(scores)), key=lengths.__getitem__)
    masks = {}
    while waiting:
        longest = lengths[waiting[-1]]
        size = min(len(waiting), GROUP_CELLS // longest) if longest else 0
        if size < MIN_GROUP:
            index = waiting.pop()
            masks[index] = compose_expected_overlap(scores[index], length_weight, run_charge)
            continue
        group = waiting[-size:]
        del waiting[-size:]
        real = np.arange(longest) < np.array([lengths[index] for index in group])[:, None]
        padded = np.zeros(real.shape)
        padded[real] = np.concatenate([scores[index] for index in group])
        best = _best_sets(padded.T.copy(), real.T.copy(), length_weight, run_charge).T.copy()
        masks |= {index: best[row, : lengths[index]] for row, index in enumerate(group)}
    return [masks[index] for index in range(len(scores))]


def _best_sets(
    scores: Float[np.ndarray, "words passages"],
    real: Bool[np.ndarray, "words passages"],
    length_weight: float,
    run_charge: float,
) -> Bool[np.ndarray, "words passages"]:
    """Dinkelbach's method on every column. Padding scores 0, so no positive ratio selects it."""
    totals = scores.sum(axis=0)

    def ratios_of(chosen: Bool[np.ndarray, "words passages"]) -> Float[np.ndarray, "passages"]:
        runs = chosen[0] + (chosen[1:] > chosen[:-1]).sum(axis=0, dtype=np.int32)
        overlaps = np.einsum("wp,wp->p", scores, chosen) - run_charge * runs
        sizes = np.maximum(chosen.sum(axis=0, dtype=np.int32), 1)
        return overlaps / (sizes + length_weight * totals)

    masks = real.copy()
    columns = np.arange(len(totals))
    ratios = np.where(totals > run_charge, ratios_of(real), np.inf)
    chosen = scores > scores.max(axis=0) / 2  # a good first guess saves two rounds
    while True:
        better = ratios_of(chosen)
        rose = better > ratios
        masks[:, columns[rose]] = chosen[:, rose]
        ratios = np.fmax(ratios, better)
        chosen = _best_runs(scores - ratios, run_charge)
        unsettled = ratios_of(chosen) > ratios
        if not unsettled.any():
            return masks
        columns, totals, ratios = columns[unsettled], totals[unsettled], ratios[unsettled]
        scores, chosen = scores.compress(unsettled, axis=1), chosen.compress(unsettled, axis=1)


def _best_runs(
    leads: Float[np.ndarray, "words passages"], charge: float
) -> Bool[np.ndarray, "words passages"]:
    """The two-state pass of `compose`, a word at a time across all passages. Takes the gains."""
    floor, ceiling = np.full(leads.shape[1], -float(charge)), np.zeros(leads.shape[1])
    carried = floor.copy()
    for lead in leads:
        lead += carried
        np.minimum(np.maximum(lead, floor, out=carried), ceiling, out=carried)
    # A word is in if it leads, or if it trails by less than the charge and the next word is in.
    chosen, joins = leads > 0, leads > -charge
    reach = 1
    while reach < len(leads) and (joins > chosen).any():
        chosen[:-reach] |= joins[:-reach] & chosen[reach:]
        joins[:-reach] &= joins[reach:]
        reach *= 2
    return chosen
