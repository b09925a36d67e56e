"""Fits an answer's score and its confidence to labelled questions, by logistic regression."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Float

from msmrc_jax.evaluation.confidence import overlaps
from msmrc_jax.inference import decide
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.scores import Scores, sigmoid

# The L2 penalty on a weight, and on a bias.
_RIDGE = 1.0
_BIAS_RIDGE = 1e-3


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
    bounds = [(0, None), (0, None), (None, None)]
    return _logistic_regression(inputs, targets, np.zeros(3), bounds)


def confidence_weights(
    batch: Sequence[Scores], composer: Composer, policy: decide.Policy
) -> dict[str, float] | None:
    """Fits confidence to the ROUGE-L of the answers that the policy composes.

    The weights are drawn toward the uncalibrated estimate, so few questions change it little.
    """
    rows = []
    texts = []
    references = []
    for scores, answer in zip(batch, composer.answers(batch, policy.decoding), strict=True):
        if answer.text is not None:
            scored = dataclasses.replace(answer, score=decide.answerability(scores, policy))
            rows.append(decide.confidence_signals(scores, scored, policy.decoding.style))
            texts.append(answer.text)
            references.append(scores.example.answers or ())
    if not rows:
        return None
    weights = _logistic_regression(
        inputs=np.array([list(row.values()) for row in rows]),
        targets=overlaps(texts, references),
        prior=np.array([decide.UNCALIBRATED_WEIGHTS.get(name, 0.0) for name in rows[0]]),
    )
    return dict(zip(rows[0], weights.tolist(), strict=True))


def _logistic_regression(
    inputs: Float[np.ndarray, "questions signals"],
    targets: Float[np.ndarray, " questions"],
    prior: Float[np.ndarray, " signals"],
    bounds: Sequence[tuple[float | None, float | None]] | None = None,
) -> Float[np.ndarray, " signals"]:
    """With a penalty on the distance from `prior`. The last signal is the bias."""
    ridge = np.array([_RIDGE] * (len(prior) - 1) + [_BIAS_RIDGE])

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ weights
        loss = (
            np.sum(np.logaddexp(0, logits) - targets * logits) + ridge @ (weights - prior) ** 2 / 2
        )
        return loss, inputs.T @ (sigmoid(logits) - targets) + ridge * (weights - prior)

    return scipy.optimize.minimize(loss_and_gradient, prior, jac=True, bounds=bounds, tol=1e-12).x
