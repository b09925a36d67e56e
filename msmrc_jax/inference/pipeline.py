"""Joins the ranker, the model and abstention. `Reader`, training and tuning all answer with it."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from jax.sharding import Mesh
from ml_collections import ConfigDict

from msmrc_jax.answer import Answer
from msmrc_jax.artifacts.metadata import Calibration, ConfidenceCalibration
from msmrc_jax.config import KEYS
from msmrc_jax.devices import sharding
from msmrc_jax.devices.numerics import describe_numerics
from msmrc_jax.devices.platforms import platform_of
from msmrc_jax.example import Example
from msmrc_jax.inference import confidence, text_work
from msmrc_jax.inference.abstention import Abstention
from msmrc_jax.inference.answering import Answering
from msmrc_jax.inference.predict import Predictor
from msmrc_jax.inference.questions import Question, in_chunks
from msmrc_jax.inference.ranking import CrossEncoder
from msmrc_jax.inference.shards import Shards
from msmrc_jax.inference.text_work import Finish
from msmrc_jax.inference.text_workers import TextWorkers
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.scores import Scores
from msmrc_jax.tasks.task import Task

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Pipeline:
    """Turns examples into scores, which need the model, and scores into answers, which don't.

    With a `mesh` it uses all of its devices, and all hosts must make the same calls.
    """

    def __init__(
        self,
        task: Task,
        calibration: Calibration | None = None,
        mesh: Mesh | None = None,
        confidence_calibration: ConfidenceCalibration | None = None,
    ) -> None:
        self.task = task
        self.settings = task.config.decode
        ranker = self.settings.ranker
        # Another ranker's logits are on another scale.
        self.abstention = Abstention(
            calibration if calibration and calibration.ranker == ranker else None,
            null_answer=task.config.model.null_answer == "yes",
            user_threshold=has_own_threshold(task.config),
        )
        self.confidence_weights: Mapping[str, float] = confidence.UNCALIBRATED
        if confidence_calibration and confidence_calibration.ranker == ranker:
            self.confidence_weights = confidence_calibration.weights

        platform = platform_of()
        self._chunking = (
            platform.search_chunking if task.generative else platform.prediction_chunking
        )
        self._shards = Shards(mesh)
        self._workers = TextWorkers(
            task.config.data.workers, platform.prediction_characters_before_workers
        )
        self._predictor = Predictor(task, self._shards, self._workers, _passages_to_read(task))
        logger.info("%s", _describe(task))

        self._cross_encoder = None
        if ranker not in ("model", "order"):
            self._cross_encoder = self._open_cross_encoder(ranker, mesh)
        self._shortlister = None
        if self.settings.shortlist:
            self._shortlister = self._open_cross_encoder(self.settings.shortlist_ranker, mesh)
        # Whatever composing needs, such as a parser, is missed now and not after hours of training.
        task.composer.answers([], self.settings)

    def place(self, params: Params) -> Params:
        """Moves parameters from the host to where the other methods need them."""
        return self._shards.place(params)

    def answer_stream(
        self, params: Params, examples: Iterable[Example], abstain: bool, **overrides: Any
    ) -> Iterator[Answer]:
        """Each example's answer, in order. Only a few chunks are in memory at once."""
        answering = self.answering(abstain, **overrides)
        return self._stream(params, examples, answering.answers, answering.settings.top_k)

    def score_stream(self, params: Params, examples: Iterable[Example]) -> Iterator[Scores]:
        """Like `answer_stream`, for a caller that composes with `answers` in several ways."""
        return self._stream(params, examples, text_work.whole_scores, self.settings.top_k)

    def scores(self, params: Params, examples: Iterable[Example]) -> list[Scores]:
        return list(self.score_stream(params, examples))

    def scores_and_answers(
        self, params: Params, examples: Iterable[Example], abstain: bool
    ) -> tuple[list[Scores], list[Answer]]:
        """Both from one pass, in which workers and hosts share the composing too."""
        finish = self.answering(abstain).scores_and_answers
        pairs = list(self._stream(params, examples, finish, self.settings.top_k))
        return [scores for scores, _ in pairs], [answer for _, answer in pairs]

    def answers(self, batch: Sequence[Scores], abstain: bool, **overrides: Any) -> list[Answer]:
        """Composes in this process."""
        answering = dataclasses.replace(self.answering(abstain, **overrides), keep_context=True)
        return answering.answers(self.task.composer, batch)

    def answering(self, abstain: bool, **overrides: Any) -> Answering:
        """How scores become answers. `overrides` are `decode` settings that need no new scores."""
        settings = ConfigDict(self.settings.to_dict() | overrides) if overrides else self.settings
        abstention = self.abstention
        if "abstain_threshold" in overrides:
            abstention = dataclasses.replace(abstention, user_threshold=True)
        # The context is most of an answer's bytes, and no notebook runs on several hosts.
        keep_context = not self._shards.spans_hosts
        return Answering(settings, abstention, self.confidence_weights, abstain, keep_context)

    def warm_up(self, params: Params) -> None:
        """Compiles the shapes that single questions take."""
        self._predictor.warm_up(params)
        for cross_encoder in filter(None, (self._shortlister, self._cross_encoder)):
            cross_encoder.warm_up()

    def close(self) -> None:
        """Ends any worker processes. They also end once nothing refers to the pipeline."""
        self._workers.close()

    def _open_cross_encoder(self, name: str, mesh: Mesh | None) -> CrossEncoder:
        # The reader's own mesh need not divide the ranker's weights.
        shards = Shards(sharding.data_parallel_mesh() if mesh else None)
        cross_encoder = CrossEncoder(name, self.task.config, shards, self._workers)
        logger.info("Ranking with %s. %s", name, _describe(cross_encoder.task))
        return cross_encoder

    def _stream(
        self, params: Params, examples: Iterable[Example], finish: Finish[T], top_k: int
    ) -> Iterator[T]:
        """Cuts the examples into chunks, ranks their passages, and has the model read them."""
        source_errors: list[Exception] = []
        chunks = self._chunks(examples, source_errors)
        overlap = self._chunking.overlapped or self._workers.count > 1
        # A generator's alternatives are its other beams, which need no more passages.
        passages_wanted = 1 if self.task.generative else top_k
        if self._shortlister:
            size = max(self.settings.shortlist, self.settings.answer_passages, passages_wanted)
            chunks = self._shortlister.shortlist(chunks, overlap, size)
        if self._cross_encoder:
            chunks = self._cross_encoder.rank(chunks, overlap, passages_wanted)
        for _, results in self._predictor.stream(params, chunks, finish, overlap):
            yield from results
        if source_errors:
            raise source_errors.pop()

    def _chunks(
        self, examples: Iterable[Example], errors: list[Exception]
    ) -> Iterator[list[Question]]:
        """An error from `examples` goes into `errors`, so that chunks under way are not lost."""
        max_characters = self._chunking.characters * self._shards.count
        max_questions = self._chunking.questions * self._shards.count
        try:
            yield from in_chunks(map(Question, examples), max_characters, max_questions)
        except Exception as error:
            if self._shards.spans_hosts:  # The others may read on, and would fall out of step.
                raise
            errors.append(error)


def has_own_threshold(config: ConfigDict) -> bool:
    """Whether a config sets `decode.abstain_threshold`."""
    return config.decode.abstain_threshold != KEYS["decode.abstain_threshold"].default


def _passages_to_read(task: Task) -> int | None:
    """How many of a question's passages the model reads, best first. None is all."""
    settings = task.config.decode
    if task.generative:
        return settings.read_passages or None
    # A span reader that is given a ranking reads only the passages that it will answer from.
    return None if settings.ranker == "model" else settings.answer_passages


def _describe(task: Task) -> str:
    if (engine := task.config.decode.engine) != "jax":
        return f"Predicting on the CPU, with the engine {engine}."
    return describe_numerics(task.config, task.architecture, task.model.numerics, training=False)
