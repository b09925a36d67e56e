"""Choosing decoding settings and calibrating the score, from scores computed once."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from msmrc_jax.artifacts.metadata import Calibration
from msmrc_jax.dataset.supervision import made_unanswerable
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.example import Example
from msmrc_jax.inference.pipeline import Pipeline, signals
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.scores import Scores, sigmoid

# Unanswerable questions are made until they are this share of the calibration data.
_UNANSWERABLE_SHARE = 0.25
_MIN_EACH_CLASS = 3
_THRESHOLDS = [round(0.05 * step, 2) for step in range(1, 20)]
# On a small dev set the best of many settings is mostly luck: a change must gain this many
# standard errors over the current settings.
_MIN_STANDARD_ERRORS = 1.0


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The chosen `decode` settings, and the tables that they were chosen from."""

    settings: dict[str, Any]
    calibration: Calibration | None
    decoding: list[dict[str, Any]]
    abstention: list[dict[str, float]]
    made_unanswerable: int


def tune(
    pipeline: Pipeline,
    params: Params,
    examples: Sequence[Example],
    answerable_scores: list[Scores] | None = None,
) -> Tuning:
    """Tunes composition on ROUGE-L and abstention on answerability. Examples must be labelled."""
    answerable = [example for example in examples if example.answers]
    unanswerable = [example for example in examples if not example.answers]
    if not answerable:
        raise InputError("the data has no question with an answer, so there is nothing to tune on")
    wanted = round(len(answerable) * _UNANSWERABLE_SHARE / (1 - _UNANSWERABLE_SHARE))
    missing = max(wanted, _MIN_EACH_CLASS) - len(unanswerable)
    made = made_unanswerable(examples) if missing > 0 else []
    made = made[:: max(len(made) // max(missing, 1), 1)][:missing]
    answerable_scores = answerable_scores or pipeline.all_scores(params, answerable)
    batch = answerable_scores + pipeline.all_scores(params, unanswerable + made)

    settings, decoding = _sweep(pipeline, answerable_scores)
    read = [scores for scores in batch if scores.passages]
    truth = np.array([bool(scores.example.answers) for scores in read])
    if min(truth.sum(), (~truth).sum()) < _MIN_EACH_CLASS:
        return Tuning(settings, None, decoding, [], len(made))
    inputs = np.array([(*signals(scores), 1.0) for scores in read])
    weights = _logistic_regression(inputs, truth)
    abstention = [_abstention_row(sigmoid(inputs @ weights), truth, t) for t in _THRESHOLDS]
    best = max(
        abstention, key=lambda r: (r["answerability_f1"], -abs(r["abstain_threshold"] - 0.5))
    )
    settings |= {"abstain_threshold": best["abstain_threshold"], "ranker": pipeline.settings.ranker}
    calibration = Calibration(pipeline.settings.ranker, *weights.tolist())
    return Tuning(settings, calibration, decoding, abstention, len(made))


def _sweep(pipeline: Pipeline, batch: list[Scores]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    references = [scores.example.answers or () for scores in batch]
    table, rouge = [], []
    for overrides in [{}, *pipeline.task.composer.tuning_grid()]:
        answers = pipeline.answers(batch, abstain=False, **overrides)
        measured = measure([answer.text for answer in answers], references)
        summary = measured.summary()
        table.append({"settings": overrides} | {k: summary[k] for k in ("rouge_l", "bleu_1")})
        rouge.append(measured.rouge_l)
    gains = np.array(rouge) - rouge[0]
    clear = gains.mean(1) > _MIN_STANDARD_ERRORS * gains.std(1) / np.sqrt(len(batch))
    return dict(table[int(np.argmax(gains.mean(1) * clear))]["settings"]), table


def _logistic_regression(
    inputs: Float[np.ndarray, "questions 3"], truth: Bool[np.ndarray, " questions"]
) -> Float[np.ndarray, "3"]:
    """Newton's method, with Platt's soft targets so that separable data gives finite weights."""
    targets = np.where(truth, (truth.sum() + 1) / (truth.sum() + 2), 1 / ((~truth).sum() + 2))
    ridge, weights = np.diag([1.0, 1.0, 1e-3]), np.zeros(3)
    for _ in range(100):
        estimates = sigmoid(inputs @ weights)
        curvature = (inputs.T * estimates * (1 - estimates)) @ inputs + ridge
        weights -= 0.5 * np.linalg.solve(
            curvature, inputs.T @ (estimates - targets) + ridge @ weights
        )
    return weights


def _abstention_row(
    estimates: Float[np.ndarray, " questions"],
    truth: Bool[np.ndarray, " questions"],
    threshold: float,
) -> dict[str, float]:
    answered = estimates >= threshold
    return {
        "abstain_threshold": threshold,
        "answerability_f1": float(200 * (answered & truth).sum() / (answered.sum() + truth.sum())),
        "answerable_answered": float(100 * answered[truth].mean()),
        "unanswerable_refused": float(100 * (~answered[~truth]).mean()),
    }
