"""Estimates how good each of a generator's possible answers is, for a minimum-risk choice.

The estimate is an answer's expected ROUGE-L, from two views of what the truth may be: the beams,
each with its probability, and the rationale's word scores.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from rapidfuzz import process
from rapidfuzz.distance import LCSseq

from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.text.words import word_keys

# ROUGE-L weighs the reference's length by the square of its beta, which is 1.2.
_REFERENCE_WEIGHT = 1.44


def overlap_with_beams(
    texts: Sequence[str], beam_texts: Sequence[str], beam_scores: Sequence[float]
) -> Float[np.ndarray, " texts"]:
    """Each text's mean ROUGE-L against the beams, which weigh as the softmax of their scores."""
    candidates = [word_keys(text) for text in texts]
    references = [word_keys(text) for text in beam_texts]
    shared = process.cdist(candidates, references, scorer=LCSseq.similarity)
    lengths = np.array([len(words) for words in candidates])
    reference_lengths = np.array([len(words) for words in references])
    weights = np.exp(np.array(beam_scores) - np.logaddexp.reduce(beam_scores))
    return _f_measure(shared, lengths[:, None], reference_lengths) @ weights


def overlap_with_rationale(text: str, passage: PassageScores) -> float:
    """A text's expected ROUGE-L against an answer that has each word with its score's probability.

    The text's words are matched, in order, with the passage's words whose scores sum highest.
    """
    words = word_keys(text, passage.words.language)
    passage_words = np.array(passage.words.keys)
    # totals[i] is the best sum of the text so far in the passage's first i words.
    totals = np.zeros(len(passage_words) + 1)
    for word in words:
        extended = totals[:-1] + passage.word_scores * (passage_words == word)
        totals[1:] = np.maximum.accumulate(np.maximum(totals[1:], extended))
    return float(_f_measure(totals[-1], len(words), passage.word_scores.sum()))


def _f_measure(
    shared: np.ndarray | float, length: np.ndarray | float, reference_length: np.ndarray | float
) -> np.ndarray:
    sizes = np.maximum(length + _REFERENCE_WEIGHT * reference_length, 1)
    return (1 + _REFERENCE_WEIGHT) * shared / sizes
