"""Takes chunks of questions through tokenising, the model and composing, which overlap in time."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import numpy as np

from msmrc_jax.dataset.packing import Row
from msmrc_jax.devices.platforms import Platform, platform_of
from msmrc_jax.inference.encoding import BatchRunner, Encoded, Slices
from msmrc_jax.inference.generation import SearchPool
from msmrc_jax.inference.questions import Question, in_chunks
from msmrc_jax.inference.shards import Shards
from msmrc_jax.inference.text_work import Finish, PackedSlice, Sealed, SliceOutputs, TextWork
from msmrc_jax.inference.text_workers import TextWorkers
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.task import Task

T = TypeVar("T")

# Enough text to pack tightly, and to be worth sending to a worker.
_SLICE_CHARACTERS = 100_000


class _Chunk(NamedTuple):
    questions: list[Question]
    slices: dict[int, list[list[Question]]]  # Those of each of this host's shards.
    in_workers: bool


class _Tokenizing(NamedTuple):
    chunk: _Chunk
    packed: dict[int, list[Future[PackedSlice]]]


class _Predicting(NamedTuple):
    chunk: _Chunk
    packed: Slices
    encoded: Encoded
    generated: dict[int, list[Row]]  # For each question of a shard. Empty for a span reader.


class _Composing(NamedTuple):
    chunk: _Chunk
    results: dict[int, list[Future[list[Any]]]]


class Predictor:
    """Runs one task's model. On one device, threads may share it.

    On several hosts, all are given the same questions and all get every result, but each tokenises
    and composes only those of its own shards. `max_passages` is how many of a question's passages
    are read, best first; None reads them all.
    """

    def __init__(
        self, task: Task, shards: Shards, workers: TextWorkers, max_passages: int | None = None
    ) -> None:
        self._task = task
        self._shards = shards
        self._workers = workers
        platform = platform_of()
        max_length = task.config.model.max_length
        shorter_lengths = [length for length in platform.prediction_lengths if length < max_length]
        self._text_work = TextWork(
            task.featurizer,
            task.composer,
            row_lengths=(*shorter_lengths, max_length),
            packed_length=min(platform.prediction_packed_length, max_length),
            max_passages=max_passages,
        )
        workers.add(self._text_work)
        self._runner = _runner(task, platform, shards)
        searcher = task.model.searcher()
        self._search_pool = searcher and SearchPool(searcher, platform, shards)

    def stream(
        self, params: Params, chunks: Iterable[list[Question]], finish: Finish[T], overlap: bool
    ) -> Iterator[tuple[list[Question], list[T]]]:
        """Yields each chunk with its results: what `finish` makes of each question's `Scores`.

        Each of the three steps only starts its work, and the next step waits for it. With
        `overlap`, each step runs one chunk ahead of the next, so workers and devices are busy at
        once.
        """
        lead = 1 if overlap else 0
        tokenizing = _run_ahead(map(self._start_tokenizing, chunks), lead)
        predicting = _run_ahead((self._start_model(params, step) for step in tokenizing), lead)
        composing = _run_ahead((self._start_composing(step, finish) for step in predicting), lead)
        for step in composing:
            yield step.chunk.questions, self._collect(step)

    def warm_up(self, params: Params) -> None:
        """Compiles the shapes that single questions take."""
        if not isinstance(self._runner, BatchRunner):
            return
        has_one_row = self._task.generative and not self._task.config.model.fusion
        for length in self._text_work.row_lengths:
            # One row is run, since a search's shapes follow from the encoder's outputs.
            slices = self._made_up_question(length)
            self._generate(params, self._runner.start(params, slices), slices)
            if not has_one_row and length >= self._text_work.packed_length:
                for rows in self._runner.batch_options(length)[1:]:
                    self._runner.compile(params, rows, length)

    def _start_tokenizing(self, questions: list[Question]) -> _Tokenizing:
        """Deals the questions to the shards in turn, and cuts this host's into slices."""
        dealt = {shard: questions[shard :: self._shards.count] for shard in self._shards.own}
        chunk = _Chunk(
            questions,
            slices={shard: list(in_chunks(own, _SLICE_CHARACTERS)) for shard, own in dealt.items()},
            in_workers=self._workers.are_worthwhile(list(itertools.chain(*dealt.values()))),
        )
        packed = {
            shard: [self._submit(chunk, TextWork.tokenize, questions) for questions in slices]
            for shard, slices in chunk.slices.items()
        }
        return _Tokenizing(chunk, packed)

    def _start_model(self, params: Params, step: _Tokenizing) -> _Predicting:
        packed = self._wait_for(step.packed)
        encoded = self._runner.start(params, packed)
        generated = self._generate(params, encoded, packed)
        return _Predicting(step.chunk, packed, encoded, generated)

    def _generate(self, params: Params, encoded: Encoded, packed: Slices) -> dict[int, list[Row]]:
        """Runs a generator's search. It takes the "memory" out of `encoded`: no host needs that."""
        if not self._search_pool or not encoded:
            return {}
        memory = self._search_pool.memory_store.store(
            {
                length: [outputs["token"].pop("memory") for outputs in batches]
                for length, batches in encoded.items()
            },
            packed,
        )
        return self._search_pool.search(self._task.model.generator_params(params), memory)

    def _start_composing(self, step: _Predicting, finish: Finish[T]) -> _Composing:
        fetched = self._runner.fetch(step.encoded, step.packed)
        results: dict[int, list[Future[list[T]]]] = {}
        for shard, slices in step.chunk.slices.items():
            results[shard] = []
            generated = iter(step.generated.get(shard, []))
            for number, questions in enumerate(slices):
                packed = step.packed[shard][number]._replace(rows={})  # These have served.
                outputs = SliceOutputs(
                    rows=fetched[shard][number],
                    generated=list(itertools.islice(generated, len(questions))),
                )
                relevance = [question.relevance for question in questions]
                results[shard].append(
                    self._submit(step.chunk, TextWork.compose, packed, outputs, relevance, finish)
                )
        return _Composing(step.chunk, results)

    def _collect(self, step: _Composing) -> list[Any]:
        """The results from every host, in the order of the chunk's questions."""
        own_results = {
            shard: list(itertools.chain(*slices))
            for shard, slices in self._wait_for(step.results).items()
        }
        results = [None] * len(step.chunk.questions)
        for shard, dealt in enumerate(self._shards.gather(own_results)):
            results[shard :: self._shards.count] = dealt
        return results

    def _submit(self, chunk: _Chunk, method: Any, *arguments: Any) -> Future[Any]:
        return self._workers.submit(method, self._text_work, *arguments, in_worker=chunk.in_workers)

    def _wait_for(self, futures: dict[int, list[Future[T]]]) -> dict[int, list[T]]:
        with self._shards.failing_together():
            return {shard: list(map(self._workers.result, own)) for shard, own in futures.items()}

    def _made_up_question(self, length: int) -> Slices:
        """For each of this host's shards, one question that fills a row."""
        sample = self._runner.sample_sequence
        sequence = {name: np.resize(array, length) for name, array in sample.items()}
        packed_rows, locations = self._text_work.pack([[sequence]])
        packed = PackedSlice(packed_rows, Sealed(locations), features=Sealed([]))
        return {shard: [packed] for shard in self._shards.own}


def _runner(task: Task, platform: Platform, shards: Shards) -> Any:
    """A `BatchRunner`, or another engine with its `start` and `fetch`."""
    if task.config.decode.engine == "jax":
        return BatchRunner(task, platform, shards)
    from msmrc_jax.inference.onnx_engine import OnnxRunner

    return OnnxRunner(task)


def _run_ahead(items: Iterable[T], lead: int) -> Iterator[T]:
    """Yields each item only once `lead` later ones have been made."""
    made: collections.deque[T] = collections.deque()
    for item in items:
        made.append(item)
        if len(made) > lead:
            yield made.popleft()
    yield from made
