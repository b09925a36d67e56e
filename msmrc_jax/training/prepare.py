"""Finds a config's prepared store, and shares out between the hosts whatever it lacks."""

import hashlib
import importlib.metadata
import json
import logging
import uuid
from pathlib import Path

import jax

from msmrc_jax import __version__, storage
from msmrc_jax.cache import default_cache_dir
from msmrc_jax.config import row_settings
from msmrc_jax.config.source import DataSource
from msmrc_jax.dataset import labelling
from msmrc_jax.dataset.named_splits import local_digest
from msmrc_jax.dataset.store import Store
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.task import Task

logger = logging.getLogger(__name__)

# Raise this whenever the same data and settings would give other rows or files.
_FEATURES_VERSION = 5


def prepare(task: Task, fingerprints: dict[str, list[str]]) -> Store:
    """Opens the store for this data, tokenizer and settings, after making or mending it if need be.

    `fingerprints` comes from `sources.fingerprints`. All processes must call this together.
    """
    folder = store_folder(task, fingerprints)
    with hosts.failing_together():
        store = Store.open(folder)
    if any(hosts.gather(store is None)):
        store = _complete(task, folder, store)
    assert store is not None

    summary = "; ".join(f"{name}: {count:,}" for name, count in store.counts.items() if count)
    if not store.size:
        raise InputError(
            f"{', '.join(task.config.data.train)}: no question to train on ({summary}); training"
            " needs questions with answers that their passages support"
        )
    logger.info("Prepared data. %s.", summary)
    return store


def store_folder(task: Task, fingerprints: dict[str, list[str]]) -> Path:
    """The store's folder, named by a digest of all that its rows depend on."""
    identity = {
        "code": [__version__, _FEATURES_VERSION, importlib.metadata.version("spacy")],
        "plugin": task.featurizer_fingerprint,
        "data": fingerprints["data.train"],
        "splits": [local_digest(DataSource.parse(text).path) for text in task.config.data.train],
        "tokenizer": task.tokenizer.fingerprint,
        "frame": [task.featurizer.frame, task.architecture.decoder_prefix],
        "settings": row_settings(task.config),
    }
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]
    return storage.as_path(task.config.data.cache_dir or default_cache_dir()) / "prepared" / key


def _complete(task: Task, folder: Path, store: Store | None) -> Store:
    """Makes the store for the processes that lack it. One that has its `store` only waits.

    Each file has one writer, since Cloud Storage allows one write a second to an object. The
    processes that share a folder divide its shards, and the first of them writes the manifest.
    """
    writers = _writers_sharing(folder, is_writer=store is None)
    with hosts.failing_together():
        if store is None:
            writer = writers.index(jax.process_index())
            shards = labelling.write_missing_shards(task.featurizer, folder, writer, len(writers))
    with hosts.failing_together():
        if store is None:
            store = Store.seal(folder, shards, write_manifest=writer == 0)
        if store is None:
            raise InputError(f"{folder} does not keep what is written to it; change data.cache_dir")
    return store


def _writers_sharing(folder: Path, is_writer: bool) -> list[int]:
    """The processes that will write to the same folder as this one.

    The same path may be one network folder, or a different one on each machine's disk. So each
    writer puts a marker there, and looks for the others'.
    """
    marker_names = hosts.gather(f".writer-{uuid.uuid4().hex}" if is_writer else None)
    writers = [process for process, name in enumerate(marker_names) if name]
    if storage.is_remote(folder) or len(writers) == 1:
        return writers

    markers = {process: folder / str(marker_names[process]) for process in writers}
    own_marker = markers.get(jax.process_index())
    try:
        with hosts.failing_together():
            if own_marker:
                folder.mkdir(parents=True, exist_ok=True)
                own_marker.touch()
        first_seen = next((process for process in writers if markers[process].exists()), None)
        first_seen_by = hosts.gather(first_seen)
    finally:
        if own_marker:
            own_marker.unlink(missing_ok=True)
    return [process for process in writers if first_seen_by[process] == first_seen]
