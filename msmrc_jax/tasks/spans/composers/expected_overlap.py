"""Our default composer: the set of words with the highest expected overlap with the answer.

Taking the word scores as probabilities, the expected overlap of a set S is the ratio

    (sum(scores[S]) - run_charge * runs(S)) / (len(S) + length_weight * sum(scores))

Dinkelbach's method maximises it. Given the best ratio so far, it finds the set with the highest sum
of `score - ratio`, less the charges. That set has a higher ratio, unless none does.
"""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.tasks.spans.composers.base import SpanComposer
from msmrc_jax.text.words import runs


class ExpectedOverlapComposer(SpanComposer):
    reads = ("length_weight", "run_charge")

    def choose(self, passage: PassageScores) -> Bool[np.ndarray, " words"]:
        settings = self.settings
        return compose_expected_overlap(
            passage.word_scores, settings.length_weight, settings.run_charge
        )

    def tuning_grid(self) -> list[dict[str, Any]]:
        return [
            {"length_weight": weight, "run_charge": charge}
            for weight, charge in itertools.product((0.4, 0.7, 1.0, 1.4), (0.15, 0.5))
        ]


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
