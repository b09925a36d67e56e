"""Chooses a checkpoint, its decoding and its calibration, from scores that are computed once."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from scipy.special import bdtrc

from msmrc_jax.artifacts.stored import StoredModel
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import calibrating
from msmrc_jax.evaluation.metrics import Measurements, measure
from msmrc_jax.example import Example
from msmrc_jax.inference.decide import Policy, estimated_score
from msmrc_jax.inference.reader import Reader
from msmrc_jax.tasks.scores import Scores
from msmrc_jax.text.lexical import verdict

# On fewer questions, the untuned settings are a better bet than any that tuning would choose.
MIN_QUESTIONS = 30
# On a small dev set the best of many settings is mostly luck: a change must gain this many
# standard errors over the current settings.
_MIN_STANDARD_ERRORS = 1.0
# It takes so many yes/no questions to judge a model by them.
_MIN_YES_NO_QUESTIONS = 10
_SIGNIFICANCE = 0.05
_NEGLIGIBLE_ROUGE_L = 0.2
_THRESHOLDS = [round(0.1 * step, 1) for step in range(1, 10)]


class Selection:
    """The periodic evaluation by which training chooses its best checkpoint: that of `metric`.

    `best_scores` holds the model's scores at the best step so far, which tuning can reuse.
    """

    def __init__(self, examples: Sequence[Example], metric: str) -> None:
        self.examples = examples
        self.best_scores: dict[int, list[Scores]] = {}
        self._metric = metric
        self._best = 0.0

    def measure(self, reader: Reader, step: int) -> dict[str, float]:
        """The overall ROUGE-L, and ROUGE-L and BLEU-1 with no refusal. `metric` comes first."""
        batch = list(reader.score_stream(self.examples))
        # A checkpoint gets credit for its yes and no, whether or not tuning will allow them.
        refusing = _measure(reader, batch, reader.policy_for(abstain=True, yes_no=True))
        answering = _measure(reader, batch, reader.policy_for(abstain=False, yes_no=True))
        summary = answering.summary()
        figures = {name: summary[name] for name in ("rouge_l", "bleu_1")}
        figures["overall_rouge_l"] = refusing.summary()["overall_rouge_l"]
        if figures[self._metric] >= self._best:
            self._best = figures[self._metric]
            self.best_scores = {step: batch}
        return {self._metric: figures[self._metric]} | figures


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The tuned model, the settings that changed, and what else was tried."""

    model: StoredModel
    settings: dict[str, Any]
    decoding: list[dict[str, Any]]
    abstention: list[dict[str, float]]
    before: Measurements
    after: Measurements

    def summary(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.settings.items())


def check_enough(examples: Sequence[Example]) -> None:
    if len(examples) < MIN_QUESTIONS:
        raise InputError(
            f"{len(examples)} labelled questions are too few to tune on; it takes {MIN_QUESTIONS}"
        )
    if not any(example.answers for example in examples):
        raise InputError("the data has no question with an answer, so there is nothing to tune on")


def tune(reader: Reader, batch: list[Scores], chosen: Collection[str]) -> Tuning:
    """Tunes the composer on ROUGE-L, decides on yes and no, and calibrates.

    `batch` has the scores of labelled questions, and `chosen` the keys that the user has set.
    """
    answerable = [scores for scores in batch if scores.example.answers]
    settings, decoding_table = _tune_composer(reader, answerable)
    if "decode.yes_no" not in chosen:
        settings |= _tune_yes_no(reader, answerable)

    policy = reader.policy_for(abstain=True, **settings)
    if with_text := [scores for scores in batch if scores.passages]:
        policy = calibrating.with_score_fit(with_text, policy, reader.model.step)
        policy = calibrating.with_confidence_fit(with_text, reader.task.composer, policy)
    model = dataclasses.replace(
        reader.model, decoding=policy.decoding, calibration=policy.calibration
    )
    settings |= {"abstain_threshold": model.settings()["decode.abstain_threshold"]}
    return Tuning(
        model,
        settings,
        decoding_table,
        abstention=_abstention_table(batch, policy, settings["abstain_threshold"]),
        before=_measure(reader, batch, reader.policy),
        after=_measure(reader, batch, policy),
    )


def change_in_words(before: Measurements, after: Measurements) -> tuple[str, bool]:
    """What changed between two models' answers to the same questions, and whether for the worse.

    It is worse if the overall ROUGE-L fell, or if it gained more wrong answers than right ones.
    """
    overall = [100 * side.overall.mean() for side in (before, after)]
    wrong = [side.wrong.sum() for side in (before, after)]
    right = [(side.answered & ~side.wrong).sum() for side in (before, after)]
    refused = [(~side.answered).sum() for side in (before, after)]
    text = (
        f"On these {len(after)} questions, the overall ROUGE-L went from {overall[0]:.1f} to"
        f" {overall[1]:.1f}, right answers from {right[0]} to {right[1]}, wrong ones from"
        f" {wrong[0]} to {wrong[1]}, and refusals from {refused[0]} to {refused[1]}."
    )
    has_fallen = overall[1] < overall[0] - _NEGLIGIBLE_ROUGE_L
    return text, has_fallen or wrong[1] - wrong[0] > max(right[1] - right[0], 0)


def _measure(reader: Reader, batch: list[Scores], policy: Policy) -> Measurements:
    references = [scores.example.answers or () for scores in batch]
    return measure([answer.text for answer in reader.decide(batch, policy)], references)


def _tune_yes_no(reader: Reader, batch: list[Scores]) -> dict[str, bool]:
    """Allows yes and no if the model is right significantly more often than the commoner word."""
    verdicts = [verdict((scores.example.answers or ("",))[0]) for scores in batch]
    asked = [scores for scores, said in zip(batch, verdicts, strict=True) if said]
    if len(asked) < _MIN_YES_NO_QUESTIONS:
        return {}
    truth = np.array([said for said in verdicts if said])
    answers = reader.decide(asked, reader.policy_for(abstain=False, yes_no=True))
    right = (np.array([verdict(answer.text or "") for answer in answers]) == truth).sum()
    commoner_share = max(np.mean(truth == "yes"), np.mean(truth == "no"))
    if commoner_share == 1:  # Such rows can't show that it tells one from the other.
        return {}
    has_learnt = bool(bdtrc(right - 1, len(asked), commoner_share) < _SIGNIFICANCE)
    return {} if has_learnt == reader.policy.decoding.yes_no else {"yes_no": has_learnt}


def _tune_composer(
    reader: Reader, batch: list[Scores]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The best overrides of the current settings, and a table of all that were tried."""
    grid = [{}, *reader.task.composer.tuning_grid()]
    table = []
    rouge_l = []
    for overrides in grid:
        measurements = _measure(reader, batch, reader.policy_for(abstain=False, **overrides))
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


def _abstention_table(batch: list[Scores], policy: Policy, own: float) -> list[dict[str, float]]:
    """What the score alone refuses, at the model's `own` threshold and at others."""
    values = np.array([estimated_score(scores, policy.calibration) for scores in batch])
    truth = np.array([bool(scores.example.answers) for scores in batch])
    table = []
    for threshold in sorted({own, *_THRESHOLDS}):
        answered = values >= threshold
        right = (answered & truth).sum()
        row = {
            "abstain_threshold": threshold,
            "answerability_f1": float(200 * right / (answered.sum() + truth.sum())),
            "answerable_answered": float(100 * answered[truth].mean()),
        }
        if not truth.all():
            row["unanswerable_refused"] = float(100 * (~answered[~truth]).mean())
        table.append(row)
    return table
