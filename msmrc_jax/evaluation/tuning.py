"""Chooses a checkpoint, its decoding and its calibration, from scores that are computed once."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from msmrc_jax.artifacts.stored import StoredModel
from msmrc_jax.config.answering import Calibration
from msmrc_jax.dataset.supervision import made_unanswerable
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import calibrating
from msmrc_jax.evaluation.metrics import Measurements, measure
from msmrc_jax.example import Example
from msmrc_jax.inference.decide import answerability_signals
from msmrc_jax.inference.reader import Reader
from msmrc_jax.tasks.scores import Scores, sigmoid

# Unanswerable questions are made until they are this share of the calibration data.
_UNANSWERABLE_SHARE = 0.25
_MIN_EACH_CLASS = 3
_THRESHOLDS = [round(0.05 * step, 2) for step in range(1, 20)]
# On a small dev set the best of many settings is mostly luck: a change must gain this many
# standard errors over the current settings.
_MIN_STANDARD_ERRORS = 1.0


class Selection:
    """The periodic evaluation by which training chooses its best checkpoint.

    `best_scores` holds the model's scores at the best step so far, which tuning can reuse.
    """

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = [example for example in examples if example.answers]
        self.best_scores: dict[int, list[Scores]] = {}
        self._best_rouge_l = 0.0

    def measure(self, reader: Reader, step: int) -> dict[str, float]:
        """ROUGE-L and BLEU-1 on the answerable examples."""
        batch = list(reader.score_stream(self.examples))
        summary = _measure(reader, batch, {}).summary()
        if summary["rouge_l"] >= self._best_rouge_l:
            self._best_rouge_l = summary["rouge_l"]
            self.best_scores = {step: batch}
        return {name: summary[name] for name in ("rouge_l", "bleu_1")}


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The tuned model, the settings that changed, and the tables that they were chosen from."""

    model: StoredModel
    settings: dict[str, Any]
    decoding: list[dict[str, Any]]
    abstention: list[dict[str, float]]  # Empty if there were too few questions to calibrate on.
    made_unanswerable: int

    def summary(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.settings.items()) or "no change"


def tune(
    reader: Reader,
    examples: Sequence[Example],
    answerable_scores: list[Scores] | None = None,
    min_questions: int = 0,
) -> Tuning:
    """Tunes the composer on ROUGE-L, and abstention on answerability F1.

    The examples must be labelled. `answerable_scores` saves running the model on the answerable
    ones again. With too few questions of either kind, or fewer than `min_questions` in all, the
    model keeps its calibration. A threshold that the user chose always stays in force.
    """
    answerable = [example for example in examples if example.answers]
    unanswerable = [example for example in examples if not example.answers]
    if not answerable:
        raise InputError("the data has no question with an answer, so there is nothing to tune on")
    wanted = round(len(answerable) * _UNANSWERABLE_SHARE / (1 - _UNANSWERABLE_SHARE))
    made = _make_unanswerable(examples, max(wanted, _MIN_EACH_CLASS) - len(unanswerable))
    answerable_scores = answerable_scores or list(reader.score_stream(answerable))
    all_scores = [*answerable_scores, *reader.score_stream(unanswerable + made)]

    settings, decoding_table = _tune_composer(reader, answerable_scores)
    policy = reader.policy_for(abstain=False, **settings)
    model = dataclasses.replace(reader.model, decoding=policy.decoding)

    with_text = [scores for scores in all_scores if scores.passages]
    truth = np.array([bool(scores.example.answers) for scores in with_text], bool)
    if min(truth.sum(), (~truth).sum()) < _MIN_EACH_CLASS or len(examples) < min_questions:
        return Tuning(model, settings, decoding_table, [], len(made))
    inputs = np.array([(*answerability_signals(scores), 1.0) for scores in with_text])
    weights = calibrating.answerability_weights(inputs, truth)
    abstention_table = [_abstention_row(sigmoid(inputs @ weights), truth, x) for x in _THRESHOLDS]
    # Of equally good thresholds, the one nearest to a half.
    best = max(
        abstention_table,
        key=lambda row: (row["answerability_f1"], -abs(row["abstain_threshold"] - 0.5)),
    )
    ranker_weight, reader_weight, bias = weights.tolist()
    threshold = best["abstain_threshold"]
    calibration = Calibration(
        ranker_weight, reader_weight, bias, threshold, None, model.decoding.ranker, model.step
    )
    policy = dataclasses.replace(policy, calibration=calibration)
    confidence_weights = calibrating.confidence_weights(with_text, reader.task.composer, policy)
    calibration = dataclasses.replace(calibration, confidence_weights=confidence_weights)
    model = dataclasses.replace(model, calibration=calibration)
    settings |= {"abstain_threshold": model.settings()["decode.abstain_threshold"]}
    return Tuning(model, settings, decoding_table, abstention_table, len(made))


def _measure(reader: Reader, batch: list[Scores], settings: dict[str, Any]) -> Measurements:
    answers = reader.decide(batch, reader.policy_for(abstain=False, **settings))
    references = [scores.example.answers or () for scores in batch]
    return measure([answer.text for answer in answers], references)


def _make_unanswerable(examples: Sequence[Example], count: int) -> list[Example]:
    """At most `count` unanswerable questions, made from examples spread evenly over the data."""
    if count <= 0:
        return []
    candidates = made_unanswerable(examples)
    stride = max(len(candidates) // count, 1)
    return candidates[::stride][:count]


def _tune_composer(
    reader: Reader, batch: list[Scores]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The best overrides of the current settings, and a table of all that were tried."""
    grid = [{}, *reader.task.composer.tuning_grid()]
    table = []
    rouge_l = []
    for overrides in grid:
        measurements = _measure(reader, batch, overrides)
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
