"""Ranks passages with a cross-encoder, before the reader sees them."""

import heapq
from collections.abc import Iterable, Iterator

from ml_collections import ConfigDict

from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.config import with_settings
from msmrc_jax.errors import InputError
from msmrc_jax.inference import text_work
from msmrc_jax.inference.predict import Predictor
from msmrc_jax.inference.questions import Question
from msmrc_jax.inference.shards import Shards
from msmrc_jax.inference.text_workers import TextWorkers
from msmrc_jax.tasks.registry import CROSS_ENCODER
from msmrc_jax.tasks.task import Task


class CrossEncoder:
    """A model with a relevance head, used only to score passages.

    It takes its precision and its engine from the config of the reader that it serves.
    """

    def __init__(self, name: str, reader: ConfigDict, shards: Shards, workers: TextWorkers) -> None:
        with shards.failing_together():
            model = open_model(name)
        if "relevance" not in model.params:
            raise InputError(
                f"{name} can't rank passages: it has no one-label relevance head. Use a"
                " cross-encoder such as cross-encoder/ms-marco-MiniLM-L6-v2. `ranker` may also be"
                " 'model' or 'order'"
            )
        settings = {
            "dtype": reader.model.dtype,
            "bfloat16_products": reader.model.bfloat16_products,
            "engine": reader.decode.engine,
        }
        config = with_settings(model.metadata.config, settings)
        self.task = Task(CROSS_ENCODER, config, model.metadata.architecture, model.tokenizer)
        self._predictor = Predictor(self.task, shards, workers)
        self._params = shards.place(
            {part: model.params[part] for part in ("backbone", "relevance")}
        )

    def rank(
        self, chunks: Iterable[list[Question]], overlap: bool, passages_wanted: int = 1
    ) -> Iterator[list[Question]]:
        """Yields the same chunks, with each question's `relevance` filled in."""
        stream = self._predictor.stream(self._params, chunks, text_work.only_relevance, overlap)
        for chunk, results in stream:
            yield [
                question._replace(relevance=relevance, passages_wanted=passages_wanted)
                for question, relevance in zip(chunk, results, strict=True)
            ]

    def shortlist(
        self, chunks: Iterable[list[Question]], overlap: bool, size: int
    ) -> Iterator[list[Question]]:
        """Yields the same chunks, with only each question's best `size` passages as candidates."""

        def to_rank(question: Question) -> Question:
            is_short = len(question.example.passages) <= size
            return question._replace(candidates=()) if is_short else question

        def cut(ranked: Question) -> Question:
            if not (logits := ranked.relevance):
                return Question(ranked.example)
            best = heapq.nlargest(size, logits, key=logits.__getitem__)
            return Question(ranked.example, candidates=tuple(sorted(best)))

        for chunk in self.rank((list(map(to_rank, chunk)) for chunk in chunks), overlap):
            yield list(map(cut, chunk))

    def warm_up(self) -> None:
        self._predictor.warm_up(self._params)
