"""Finding a config's prepared store, and filling in whatever it lacks."""

import hashlib
import importlib.metadata
import json
import logging
from collections.abc import Iterator
from pathlib import Path

import jax
from tqdm import tqdm

from msmrc_jax import __version__, storage
from msmrc_jax.cache import default_cache_dir
from msmrc_jax.config import flatten
from msmrc_jax.dataset import sources
from msmrc_jax.dataset import store as stores
from msmrc_jax.dataset.store import Store
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import labelling

logger = logging.getLogger(__name__)

# Raise this whenever the same data and settings would give other rows or files.
_FEATURES_VERSION = 3
_FEATURE_KEYS = (
    "task",
    "model.max_",
    "model.window_overlap",
    "model.relevance_head",
    "model.yes_no_head",
    "model.fusion",
    "data.format",
    "data.columns",
    "data.references",
    "data.skip_bad_records",
    "data.negatives",
    "data.borrow_share",
    "data.unanswerable_share",
)


def prepare(task: Task, fingerprints: dict[str, list[str]]) -> Store:
    """Opens the store for this data, tokenizer and settings. All processes call this together.

    Each labels its share of the missing shards. Where they have no folder in common, each then
    finds the others' shards still missing, and makes those too.
    """
    folder = _folder(task, fingerprints)
    with hosts.failing_together():
        store = Store.open(folder)
        if store is None:
            count = _fill(task, folder, jax.process_index(), jax.process_count())
    with hosts.failing_together():
        store = store or Store.seal(folder, count) or Store.seal(folder, _fill(task, folder, 0, 1))
        if store is None:
            raise InputError(f"{folder} does not keep what is written to it; change data.cache_dir")
    summary = "; ".join(f"{name}: {count:,}" for name, count in store.counts.items() if count)
    if not store.size:
        raise InputError(
            f"{', '.join(task.config.data.train)}: no question to train on ({summary}); training"
            " needs questions with answers that their passages support"
        )
    logger.info("Prepared data. %s.", summary)
    return store


def _folder(task: Task, fingerprints: dict[str, list[str]]) -> Path:
    config = task.config
    identity = {
        "code": [__version__, _FEATURES_VERSION, importlib.metadata.version("spacy")],
        "data": [fingerprints["data.train"], config.data.dev == ""],
        "tokenizer": [task.tokenizer.fingerprint, task.architecture.decoder_prefix],
        "settings": {k: v for k, v in flatten(config).items() if k.startswith(_FEATURE_KEYS)},
        "boundaries": config.loss.boundary_weight > 0,
    }
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]
    return storage.as_path(config.data.cache_dir or default_cache_dir()) / "prepared" / key


def _fill(task: Task, folder: Path, share: int, shares: int) -> int:
    """Writes every `shares`th shard that is not whole yet, and returns the number of all."""
    count = 0

    def missing() -> Iterator[tuple[int, sources.Chunk]]:
        nonlocal count
        with tqdm(desc="Preparing", unit=" questions", disable=share > 0 or None) as bar:
            for number, chunk in enumerate(sources.chunks(task.config)):
                count = number + 1
                bar.update(chunk.counts["questions read"])
                if number % shares == share and not stores.is_whole(folder, number):
                    yield number, chunk

    labelling.write_shards(task, folder, missing())
    return count
