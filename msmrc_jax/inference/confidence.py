"""Estimates how much an answer overlaps with the truth.

The estimate is a logistic function of a few signals. Until `tune` has fitted their weights, it is
the product of the composer's own estimate, the score, and the passage's odds against the best one.
"""

import math
from collections.abc import Mapping

import numpy as np

from msmrc_jax.answer import Answer
from msmrc_jax.tasks.scores import Scores, logit, sigmoid

UNCALIBRATED = {"product": 1.0}
# Beyond this, a logit says only that the model is as sure as it can be.
_MAX_LOGIT = 6.0


def confidence_signals(scores: Scores, answer: Answer, style: str) -> dict[str, float]:
    """The signals of an answer that has its `score`, and its composer's `confidence`."""
    merits = np.array(list(scores.relevance.values() or map(scores.merit, scores.passages)))
    log_odds = 0.0
    log_share = 0.0
    if answer.spans and scores.confidence is None:  # A generator reads all passages at once.
        merit = scores.merit(answer.spans[0].passage)
        log_odds = min(merit - scores.merit(scores.ranking()[0]), 0.0)
        log_share = merit - float(np.logaddexp.reduce(merits))
    is_yes_no = answer.text in ("Yes", "No")
    return {
        "product": logit(answer.confidence * answer.score * math.exp(log_odds)),
        "composer": _bounded(logit(answer.confidence)),
        "score": _bounded(logit(answer.score)),
        "passage_share": _bounded(log_share),
        "length": math.log1p(len((answer.text or "").split())),
        "yes_no": float(is_yes_no),
        "composer_on_yes_no": is_yes_no * _bounded(logit(answer.confidence)),
        "long_style": float((scores.example.style or style) == "long"),
        "bias": 1.0,
    }


def estimate(signals: Mapping[str, float], weights: Mapping[str, float]) -> float:
    total = sum(weight * signals[name] for name, weight in weights.items())
    return round(float(sigmoid(total)), 4)


def _bounded(value: float) -> float:
    return min(max(value, -_MAX_LOGIT), _MAX_LOGIT)
