"""Ranking and abstention, written once around any task."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jax.sharding import Mesh
from ml_collections import ConfigDict

from msmrc_jax.answer import Answer, in_context
from msmrc_jax.artifacts.metadata import Calibration
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.devices import sharding
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.inference.predict import Predictor
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.registry import CROSS_ENCODER
from msmrc_jax.tasks.scores import Scores, sigmoid
from msmrc_jax.tasks.task import Task

# Questions that are sorted into batches together.
CHUNK = 256


class CrossEncoder:
    """A model with a relevance head, used only to score passages. `spread` uses every device."""

    def __init__(self, name: str, spread: bool = False) -> None:
        model = open_model(name)
        if "relevance" not in model.params:
            raise InputError(
                f"{name} can't rank passages: it has no one-label relevance head. Use a"
                " cross-encoder such as cross-encoder/ms-marco-MiniLM-L6-v2, 'model' or 'order'"
            )
        task = Task(
            CROSS_ENCODER, model.metadata.config, model.metadata.architecture, model.tokenizer
        )
        # The reader's own mesh need not divide this model's weights.
        self.predictor = Predictor(task, sharding.data_parallel_mesh() if spread else None)
        self.params = self.predictor.place({k: model.params[k] for k in ("backbone", "relevance")})

    def relevance(self, examples: Sequence[Example]) -> list[dict[int, float]]:
        orders = [range(len(example.passages)) for example in examples]
        return [scores.relevance for scores in self.predictor.scores(self.params, examples, orders)]


class Pipeline:
    """Examples to scores, which need the model; and scores to answers, which don't."""

    def __init__(
        self, task: Task, calibration: Calibration | None = None, mesh: Mesh | None = None
    ) -> None:
        self.task, self.settings = task, task.config.decode
        ranker = self.settings.ranker
        self._cross_encoder = (
            None if ranker in ("model", "order") else CrossEncoder(ranker, bool(mesh))
        )
        # Another ranker's logits are on another scale.
        self.calibration = calibration if calibration and calibration.ranker == ranker else None
        self._predictor = Predictor(task, mesh)
        self.place = self._predictor.place
        # Whatever decoding needs, such as a parser, is missed now and not after hours of training.
        task.composer.answers([], self.settings)

    def warm_up(self, params: Params) -> None:
        self._predictor.warm_up(params)
        if self._cross_encoder:
            self._cross_encoder.predictor.warm_up(self._cross_encoder.params)

    def scores(self, params: Params, examples: Sequence[Example]) -> list[Scores]:
        orders = [[i for i, text in enumerate(e.passages) if text.strip()] for e in examples]
        relevance = self._cross_encoder.relevance(examples) if self._cross_encoder else None
        if relevance is not None:
            orders = [sorted(logits, key=logits.__getitem__, reverse=True) for logits in relevance]
        if self.settings.ranker != "model" and not self.task.generative:
            orders = [order[: self.settings.answer_passages] for order in orders]
        batch = self._predictor.scores(params, examples, orders)
        for scores, logits in zip(batch, relevance or (), strict=False):
            scores.relevance = logits
        return batch

    def all_scores(self, params: Params, examples: Sequence[Example]) -> list[Scores]:
        """`scores` for any number of examples, with a bounded amount on the device at once."""
        chunks = (examples[i : i + CHUNK] for i in range(0, len(examples), CHUNK))
        return [scores for chunk in chunks for scores in self.scores(params, chunk)]

    def answers(self, batch: Sequence[Scores], abstain: bool, **overrides: Any) -> list[Answer]:
        """`overrides` are `decode` settings that need no new scores."""
        settings = ConfigDict(self.settings.to_dict() | overrides) if overrides else self.settings
        estimates = [self._answerability(scores) for scores in batch]
        threshold = settings.abstain_threshold if abstain else 0
        refusals = [self._refusal(s, e, threshold) for s, e in zip(batch, estimates, strict=True)]
        wanted = [scores for scores, reason in zip(batch, refusals, strict=True) if not reason]
        decoded, answers = iter(self.task.composer.answers(wanted, settings)), []
        for scores, estimate, reason in zip(batch, estimates, refusals, strict=True):
            answer = Answer(None, reason=reason) if reason else next(decoded)
            warnings = (*scores.warnings, *answer.warnings)
            answer = dataclasses.replace(
                answer, id=scores.example.id, score=estimate, warnings=warnings
            )
            answers.append(in_context(answer, scores.context()))
        return answers

    def _answerability(self, scores: Scores) -> float:
        """The estimated probability that the passages hold an answer."""
        if not scores.passages:
            return 0.0
        relevance, confidence = signals(scores)
        if fitted := self.calibration:
            logit = fitted.relevance * relevance + fitted.confidence * confidence + fitted.bias
        else:
            logit = relevance if scores.relevance else confidence
        return round(float(sigmoid(logit)), 6)

    def _refusal(self, scores: Scores, estimate: float, threshold: float) -> str | None:
        if not scores.passages:
            return "no passage has any text"
        # A reader's raw confidence, with no ranker and no calibration, is no ground to refuse.
        grounded = self.calibration or scores.relevance
        if grounded and estimate < threshold:
            return f"the score is below the threshold of {threshold:g}"
        return None


def signals(scores: Scores) -> tuple[float, float]:
    """The logits that answerability is estimated from: the ranker's, and the reader's."""
    relevance = max(scores.relevance.values(), default=0.0)
    if scores.confidence is not None:
        return relevance, scores.confidence
    return relevance, scores.passages[scores.ranking()[0]].confidence
