"""Turning chunks of examples into shards of the store, in parallel processes."""

import collections
import gc
import itertools
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

import loky

from msmrc_jax import storage
from msmrc_jax.dataset import store, supervision
from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.sources import Chunk
from msmrc_jax.example import Example
from msmrc_jax.tasks.features import Counts
from msmrc_jax.tasks.task import Task

# Starting a worker costs about as much as labelling one chunk.
_CHUNKS_WITHOUT_WORKERS = 2
# One process reads the files, and it can't feed more than this.
_MAX_WORKERS = 16
# A worker must not claim an accelerator, nor start threads that the other workers' cores need.
_WORKER_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "TOKENIZERS_PARALLELISM": "false",
    "OPENBLAS_NUM_THREADS": "1",
}
# A worker keeps one task, whose tokenizer gets faster as it goes.
_worker: dict[str, Task] = {}


def write_shards(task: Task, folder: Path, chunks: Iterator[tuple[int, Chunk]]) -> None:
    """Writes the shard of each numbered chunk. Only a few chunks are in memory at once."""
    workers = task.config.data.workers or min(loky.cpu_count(), _MAX_WORKERS)
    first = list(itertools.islice(chunks, _CHUNKS_WITHOUT_WORKERS + 1))
    chunks = itertools.chain(first, chunks)
    if workers == 1 or len(first) <= _CHUNKS_WITHOUT_WORKERS:
        for number, chunk in chunks:
            _write_shard(task, str(folder), number, chunk)
        return
    # Unlike multiprocessing's, loky's workers do not run the caller's script again.
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_serve, initargs=(os.getpid(), task), env=_WORKER_ENVIRONMENT
    )
    running: collections.deque[Future[None]] = collections.deque()
    try:
        for number, chunk in chunks:
            running.append(pool.submit(_write_in_worker, str(folder), number, chunk))
            if len(running) > 2 * workers:
                running.popleft().result()
        for future in running:
            future.result()
    finally:
        pool.shutdown(kill_workers=True)


def _serve(parent: int, task: Task) -> None:
    """A worker leaves Ctrl-C to its parent, and ends when its parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    _worker["task"] = task
    gc.disable()  # Collecting once for each shard is enough.


def _write_in_worker(folder: str, number: int, chunk: Chunk) -> None:
    _write_shard(_worker["task"], folder, number, chunk)
    gc.collect(0)


def _write_shard(task: Task, folder: str, number: int, chunk: Chunk) -> None:
    questions = list(_labelled_rows(task, chunk.examples, chunk.counts))
    chunk.counts["questions to train on"] = len(questions)
    shard = store.Shard(questions, chunk.held_out, chunk.counts)
    store.write_shard(storage.as_path(folder), number, shard)


def _labelled_rows(task: Task, examples: list[Example], counts: Counts) -> Iterator[list[Row]]:
    lessons = ((example, list(range(len(example.passages)))) for example in examples)
    if (sampling := task.featurizer.sampling()) is not None:
        lessons = (lesson for lesson in supervision.training_examples(examples, sampling, counts))
    for example, order in lessons:
        features = task.featurizer.features(example, order)
        counts["questions with cut text"] += bool(features.warnings)
        if not features.rows:
            counts["dropped: no passage has any text"] += 1
        elif rows := task.featurizer.label(features, counts):
            yield rows
