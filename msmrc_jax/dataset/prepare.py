"""Makes the prepared store: labels a config's examples in parallel, and writes them as shards."""

import collections
import dataclasses
import gc
import hashlib
import importlib.metadata
import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol

from ml_collections import ConfigDict
from tqdm import tqdm

from msmrc_jax import __version__, storage
from msmrc_jax.config.keys import row_settings
from msmrc_jax.dataset import sources, store
from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.sources import Chunk
from msmrc_jax.dataset.supervision import Counts, Sampling, training_examples
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.storage import default_cache_dir
from msmrc_jax.text.tokenizer import Frame, Tokenizer
from msmrc_jax.workers import WorkerPool, available_cores

logger = logging.getLogger(__name__)

# Raise this whenever the same data and settings would give other rows or files.
_FEATURES_VERSION = 9
# Starting a worker costs about as much as labelling one chunk.
_CHUNKS_WITHOUT_WORKERS = 2
# One process reads the files, and it can't feed more than this.
_MAX_WORKERS = 16
_QUEUED_CHUNKS_PER_WORKER = 2


class Labeller(Protocol):
    """What preparing needs of a task's featurizer. A worker gets only this, and imports no JAX."""

    config: ConfigDict
    architecture: Architecture
    tokenizer: Tokenizer

    @property
    def frame(self) -> Frame: ...

    def sampling(self) -> Sampling | None: ...

    def training_rows(
        self, example: Example, order: Sequence[int], counts: Counts
    ) -> list[Row]: ...


def store_folder(labeller: Labeller, plugin_fingerprint: str, data: sources.Fingerprints) -> Path:
    """The store's folder, named by a digest of all that its rows depend on."""
    identity = {
        "code": [__version__, _FEATURES_VERSION, importlib.metadata.version("spacy")],
        "plugin": plugin_fingerprint,
        "data": data,
        "tokenizer": labeller.tokenizer.fingerprint,
        "frame": [labeller.frame, labeller.architecture.decoder_prefix],
        "settings": row_settings(labeller.config),
    }
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]
    return storage.as_path(labeller.config.data.cache_dir or default_cache_dir()) / "prepared" / key


def checked(prepared: store.Store | None, folder: Path, config: ConfigDict) -> store.Store:
    """Returns a store that has rows to train on, and logs what became of the data."""
    if prepared is None:
        raise InputError(f"{folder} does not keep what is written to it; change data.cache_dir")
    summary = "; ".join(f"{name}: {count:,}" for name, count in prepared.counts.items() if count)
    if not prepared.size:
        advice = "training needs questions with answers that their passages support"
        if config.data.dev and prepared.counts[sources.REPEATS_DEV]:
            advice = (
                "no dev question is trained on, so give data.dev other questions, or leave it out"
            )
        names = ", ".join(config.data.train)
        raise InputError(f"{names}: no question to train on ({summary}); {advice}")
    logger.info("Prepared data. %s.", summary)
    return prepared


def write_missing_shards(labeller: Labeller, folder: Path, writer: int, writer_count: int) -> int:
    """Writes the shards that are missing or damaged, and returns the number of all shards.

    Hosts share the work: shard n belongs to the one whose `writer` is n modulo `writer_count`.
    """
    shard_count = 0

    def missing_chunks() -> Iterator[Chunk]:
        nonlocal shard_count
        # None hides the bar where standard error is not a terminal.
        with tqdm(desc="Preparing", unit=" questions", disable=writer > 0 or None) as bar:
            for chunk in sources.chunks(labeller.config):
                shard_count += 1
                bar.update(chunk.counts[sources.QUESTIONS_READ])
                is_ours = chunk.number % writer_count == writer
                if is_ours and not store.is_whole(folder, chunk.number):
                    yield chunk

    _write_shards(labeller, folder, missing_chunks())
    return shard_count


def _write_shards(labeller: Labeller, folder: Path, chunks: Iterator[Chunk]) -> None:
    """Only a few chunks are in memory at once."""
    workers = labeller.config.data.workers or min(available_cores(), _MAX_WORKERS)
    first_chunks = list(itertools.islice(chunks, _CHUNKS_WITHOUT_WORKERS + 1))
    chunks = itertools.chain(first_chunks, chunks)
    if workers == 1 or len(first_chunks) <= _CHUNKS_WITHOUT_WORKERS:
        for chunk in chunks:
            _write_shard(labeller, folder, chunk)
        return

    pending: collections.deque[Future[None]] = collections.deque()
    with WorkerPool(labeller, workers) as pool:
        for chunk in chunks:
            pending.append(pool.submit(_write_shard_in_worker, str(folder), chunk))
            if len(pending) > _QUEUED_CHUNKS_PER_WORKER * workers:
                pending.popleft().result()
        for future in pending:
            future.result()


def _write_shard_in_worker(labeller: Labeller, folder: str, chunk: Chunk) -> None:
    gc.disable()  # Labelling makes many small objects, and one collection for each shard is enough.
    _write_shard(labeller, storage.as_path(folder), chunk)
    gc.collect(0)


def _write_shard(labeller: Labeller, folder: Path, chunk: Chunk) -> None:
    if sampling := labeller.sampling():
        is_current = labeller.config.data.split_version > 1
        sampling = dataclasses.replace(sampling, keeps_unmarked_yes_no=is_current)
        examples = training_examples(chunk.examples, sampling, chunk.counts)
    else:
        examples = ((example, list(range(len(example.passages)))) for example in chunk.examples)
    questions = []
    for example, passages in examples:
        if rows := labeller.training_rows(example, passages, chunk.counts):
            questions.append(rows)
    chunk.counts["questions to train on"] = len(questions)
    shard = store.Shard(questions, chunk.held_out, chunk.counts, chunk.weight)
    store.write_shard(folder, chunk.number, shard)
