"""Labels a config's examples and writes them as shards of the store, in parallel processes.

A worker gets only the task's featurizer, so it imports no JAX and starts quickly.
"""

import collections
import dataclasses
import functools
import gc
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from msmrc_jax import storage
from msmrc_jax.dataset import sources, store
from msmrc_jax.dataset.negatives import TrainingExample, training_examples
from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.sources import Chunk
from msmrc_jax.dataset.supervision import Counts, question_hash
from msmrc_jax.example import Example
from msmrc_jax.text import casing
from msmrc_jax.workers import WorkerPool, available_cores

if TYPE_CHECKING:
    from msmrc_jax.tasks.features import Featurizer

# Starting a worker costs about as much as labelling one chunk.
_CHUNKS_WITHOUT_WORKERS = 2
# One process reads the files, and it can't feed more than this.
_MAX_WORKERS = 16
_QUEUED_CHUNKS_PER_WORKER = 2


def write_missing_shards(
    featurizer: "Featurizer", folder: Path, writer: int = 0, writer_count: int = 1
) -> int:
    """Writes the shards that are missing or damaged, and returns the number of all shards.

    When several hosts share the work, shard n belongs to the one whose `writer` is n modulo
    `writer_count`.
    """
    shard_count = 0

    def missing_chunks() -> Iterator[Chunk]:
        nonlocal shard_count
        # None hides the bar where standard error is not a terminal.
        with tqdm(desc="Preparing", unit=" questions", disable=writer > 0 or None) as bar:
            for chunk in sources.chunks(featurizer.config):
                shard_count += 1
                bar.update(chunk.counts[sources.QUESTIONS_READ])
                is_ours = chunk.number % writer_count == writer
                if is_ours and not store.is_whole(folder, chunk.number):
                    yield chunk

    _write_shards(featurizer, folder, missing_chunks())
    return shard_count


def _write_shards(featurizer: "Featurizer", folder: Path, chunks: Iterator[Chunk]) -> None:
    """Only a few chunks are in memory at once."""
    workers = featurizer.config.data.workers or min(available_cores(), _MAX_WORKERS)
    first_chunks = list(itertools.islice(chunks, _CHUNKS_WITHOUT_WORKERS + 1))
    chunks = itertools.chain(first_chunks, chunks)
    if workers == 1 or len(first_chunks) <= _CHUNKS_WITHOUT_WORKERS:
        for chunk in chunks:
            _write_shard(featurizer, folder, chunk)
        return

    pending: collections.deque[Future[None]] = collections.deque()
    with WorkerPool(featurizer, workers) as pool:
        for chunk in chunks:
            pending.append(pool.submit(_write_shard_in_worker, str(folder), chunk))
            if len(pending) > _QUEUED_CHUNKS_PER_WORKER * workers:
                pending.popleft().result()
        for future in pending:
            future.result()


def _write_shard_in_worker(featurizer: "Featurizer", folder: str, chunk: Chunk) -> None:
    gc.disable()  # Labelling makes many small objects, and one collection for each shard is enough.
    _write_shard(featurizer, storage.as_path(folder), chunk)
    gc.collect(0)


def _write_shard(featurizer: "Featurizer", folder: Path, chunk: Chunk) -> None:
    questions = list(_labelled_questions(featurizer, chunk.examples, chunk.counts))
    chunk.counts["questions to train on"] = len(questions)
    shard = store.Shard(questions, chunk.held_out, chunk.counts, chunk.weight)
    store.write_shard(folder, chunk.number, shard)


def _labelled_questions(
    featurizer: "Featurizer", examples: list[Example], counts: Counts
) -> Iterator[list[Row]]:
    """Yields the rows of each question that can be trained on."""
    for example, passages in _choose_passages(featurizer, examples, counts):
        features = featurizer.features(_recased(featurizer, example), passages)
        counts["questions with cut text"] += bool(features.warnings)
        if not features.rows:
            counts["dropped: no passage has any text"] += 1
        elif rows := featurizer.label(features, counts):
            yield rows


def _choose_passages(
    featurizer: "Featurizer", examples: list[Example], counts: Counts
) -> Iterable[TrainingExample]:
    sampling = featurizer.sampling()
    if sampling is not None:
        return training_examples(examples, sampling, counts)
    return (TrainingExample(example, list(range(len(example.passages)))) for example in examples)


def _recased(featurizer: "Featurizer", example: Example) -> Example:
    """Flips the case of `data.recase_share` of the examples, chosen by their questions."""
    share = featurizer.config.data.recase_share
    if not share or random.Random(f"case {question_hash(example)}").random() >= share:
        return example
    recase: Callable[[str], str] = casing.lower_cased
    if all(text == text.lower() for text in example.passages):
        recase = functools.partial(casing.with_capitals, tokenizer=featurizer.tokenizer)
    passages = tuple(map(recase, example.passages))
    return dataclasses.replace(example, question=recase(example.question), passages=passages)
