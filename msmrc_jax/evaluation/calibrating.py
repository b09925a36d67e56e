"""Fits an answer's score and its confidence to labelled questions, by logistic regression."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from ml_collections import ConfigDict

from msmrc_jax.artifacts.metadata import ConfidenceCalibration
from msmrc_jax.evaluation.confidence import overlaps
from msmrc_jax.inference.abstention import Abstention
from msmrc_jax.inference.confidence import UNCALIBRATED, confidence_signals
from msmrc_jax.inference.pipeline import Pipeline
from msmrc_jax.tasks.scores import Scores, sigmoid

# The L2 penalty on a weight, and on a bias.
_RIDGE = 1.0
_BIAS_RIDGE = 1e-3
_NEWTON_STEPS = 100
_NEWTON_STEP_SIZE = 0.5


def answerability_weights(
    inputs: Float[np.ndarray, "questions 3"], truth: Bool[np.ndarray, " questions"]
) -> Float[np.ndarray, "3"]:
    """The weights of the ranker's logit, the reader's, and the bias.

    Neither logit may count against answering. Made unanswerable questions can suggest that one
    should, since a generator copies an off-topic passage with more confidence than it answers.
    """
    positives = truth.sum()
    negatives = (~truth).sum()
    # With Platt's soft targets, separable data gives finite weights.
    targets = np.where(truth, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    is_used = np.ones(3, bool)
    while True:
        weights = _logistic_regression(inputs * is_used, targets, prior=np.zeros(3))
        lowest = weights[:-1].argmin()
        if weights[lowest] >= 0:
            return weights
        is_used[lowest] = False


def fit_confidence(
    pipeline: Pipeline,
    batch: Sequence[Scores],
    abstention: Abstention,
    overrides: Mapping[str, Any],
) -> ConfidenceCalibration | None:
    """Fits confidence to the ROUGE-L of the answers that these `decode` overrides give.

    The weights are drawn toward the uncalibrated estimate, so few questions change it little.
    """
    settings = ConfigDict(pipeline.settings.to_dict() | dict(overrides))
    rows = []
    texts = []
    references = []
    for scores, answer in zip(batch, pipeline.task.composer.answers(batch, settings), strict=True):
        if answer.text is not None:
            scored = dataclasses.replace(answer, score=abstention.answerability(scores))
            rows.append(confidence_signals(scores, scored, settings.style))
            texts.append(answer.text)
            references.append(scores.example.answers or ())
    if not rows:
        return None
    names = list(rows[0])
    weights = _logistic_regression(
        inputs=np.array([list(row.values()) for row in rows]),
        targets=overlaps(texts, references),
        prior=np.array([UNCALIBRATED.get(name, 0.0) for name in names]),
    )
    return ConfidenceCalibration(settings.ranker, dict(zip(names, weights.tolist(), strict=True)))


def _logistic_regression(
    inputs: Float[np.ndarray, "questions signals"],
    targets: Float[np.ndarray, " questions"],
    prior: Float[np.ndarray, " signals"],
) -> Float[np.ndarray, " signals"]:
    """Newton's method, with a penalty on the distance from `prior`. The last signal is the bias."""
    ridge = np.diag([_RIDGE] * (len(prior) - 1) + [_BIAS_RIDGE])
    weights = np.zeros(len(prior))
    for _ in range(_NEWTON_STEPS):
        probabilities = sigmoid(inputs @ weights)
        gradient = inputs.T @ (probabilities - targets) + ridge @ (weights - prior)
        hessian = (inputs.T * probabilities * (1 - probabilities)) @ inputs + ridge
        weights -= _NEWTON_STEP_SIZE * np.linalg.solve(hessian, gradient)
    return weights
