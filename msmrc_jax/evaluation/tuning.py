"""Chooses decoding settings and calibrates score and confidence, from scores computed once."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from msmrc_jax.artifacts.metadata import Calibration, ConfidenceCalibration
from msmrc_jax.dataset.negatives import made_unanswerable
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import calibrating
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.example import Example
from msmrc_jax.inference.abstention import signals
from msmrc_jax.inference.pipeline import Pipeline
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
    confidence_calibration: ConfidenceCalibration | None = None


def tune(
    pipeline: Pipeline,
    params: Params,
    examples: Sequence[Example],
    answerable_scores: list[Scores] | None = None,
    *,
    min_questions: int = 0,
    keep_threshold: bool = False,
) -> Tuning:
    """Tunes the composer on ROUGE-L, and abstention on answerability F1.

    The examples must be labelled. `answerable_scores` saves running the model on the answerable
    ones again. With too few questions of either kind, or fewer than `min_questions` in all, nothing
    is calibrated. `keep_threshold` is for an abstention threshold that the user chose.
    """
    answerable = [example for example in examples if example.answers]
    unanswerable = [example for example in examples if not example.answers]
    if not answerable:
        raise InputError("the data has no question with an answer, so there is nothing to tune on")
    wanted = round(len(answerable) * _UNANSWERABLE_SHARE / (1 - _UNANSWERABLE_SHARE))
    made = _make_unanswerable(examples, max(wanted, _MIN_EACH_CLASS) - len(unanswerable))
    answerable_scores = answerable_scores or pipeline.scores(params, answerable)
    all_scores = answerable_scores + pipeline.scores(params, unanswerable + made)

    settings, decoding_table = _tune_composer(pipeline, answerable_scores)

    with_text = [scores for scores in all_scores if scores.passages]
    truth = np.array([bool(scores.example.answers) for scores in with_text], bool)
    if min(truth.sum(), (~truth).sum()) < _MIN_EACH_CLASS or len(examples) < min_questions:
        return Tuning(settings, None, decoding_table, [], len(made))
    inputs = np.array([(*signals(scores), 1.0) for scores in with_text])
    weights = calibrating.answerability_weights(inputs, truth)
    probabilities = sigmoid(inputs @ weights)
    abstention_table = [_abstention_row(probabilities, truth, cut) for cut in _THRESHOLDS]
    # Of equally good thresholds, the one nearest to a half.
    best = max(
        abstention_table,
        key=lambda row: (row["answerability_f1"], -abs(row["abstain_threshold"] - 0.5)),
    )
    calibration = Calibration(pipeline.settings.ranker, *weights.tolist())
    abstention = dataclasses.replace(pipeline.abstention, calibration=calibration)
    confidence = calibrating.fit_confidence(pipeline, with_text, abstention, settings)
    settings |= {"ranker": pipeline.settings.ranker}
    if not keep_threshold:
        settings |= {"abstain_threshold": best["abstain_threshold"]}
    return Tuning(settings, calibration, decoding_table, abstention_table, len(made), confidence)


def _make_unanswerable(examples: Sequence[Example], count: int) -> list[Example]:
    """At most `count` unanswerable questions, made from examples spread evenly over the data."""
    if count <= 0:
        return []
    candidates = made_unanswerable(examples)
    stride = max(len(candidates) // count, 1)
    return candidates[::stride][:count]


def _tune_composer(
    pipeline: Pipeline, batch: list[Scores]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The best overrides of the current settings, and a table of all that were tried."""
    references = [scores.example.answers or () for scores in batch]
    grid = [{}, *pipeline.task.composer.tuning_grid()]
    table = []
    rouge_l = []
    for overrides in grid:
        answers = pipeline.answers(batch, abstain=False, **overrides)
        measurements = measure([answer.text for answer in answers], references)
        summary = measurements.summary()
        table.append(
            {"settings": overrides, "rouge_l": summary["rouge_l"], "bleu_1": summary["bleu_1"]}
        )
        rouge_l.append(measurements.rouge_l)

    gains = np.array(rouge_l) - rouge_l[0]  # [settings, questions]
    mean_gains = gains.mean(axis=1)
    standard_errors = gains.std(axis=1) / np.sqrt(len(batch))
    clear_gains = np.where(mean_gains > _MIN_STANDARD_ERRORS * standard_errors, mean_gains, 0)
    return dict(grid[int(np.argmax(clear_gains))]), table


def _abstention_row(
    probabilities: Float[np.ndarray, " questions"],
    truth: Bool[np.ndarray, " questions"],
    threshold: float,
) -> dict[str, float]:
    answered = probabilities >= threshold
    return {
        "abstain_threshold": threshold,
        "answerability_f1": float(200 * (answered & truth).sum() / (answered.sum() + truth.sum())),
        "answerable_answered": float(100 * answered[truth].mean()),
        "unanswerable_refused": float(100 * (~answered[~truth]).mean()),
    }
