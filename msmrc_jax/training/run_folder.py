"""A run's folder: who may train in it, whether it holds the same run, and what describes it."""

import contextlib
import importlib.metadata
import platform
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax import __version__, atomic, locks, storage
from msmrc_jax.artifacts import exports
from msmrc_jax.artifacts.checkpoints import saved_steps
from msmrc_jax.artifacts.hub import METADATA_FILE, RANKER_PREFIX
from msmrc_jax.artifacts.metadata import Metadata, TrainingRecord, read_metadata
from msmrc_jax.artifacts.stored import StoredModel, is_run
from msmrc_jax.config.key import Trait
from msmrc_jax.config.keys import values_without
from msmrc_jax.config.loading import chosen_values, flatten, resolve
from msmrc_jax.dataset.sources import Fingerprints
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.text.tokenizer import Tokenizer

_LOCK_FILE = ".lock"
# An NFS client remembers for up to a minute that a name was missing.
_SECONDS_TO_APPEAR = 70
_LIBRARIES = "jax jaxlib flax optax orbax-checkpoint grain numpy tokenizers spacy"


def stored_config(folder: Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The config of the run in `folder`."""
    if not is_run(folder):
        raise InputError(f"{folder} holds no run to resume; give --config to start one")
    return _record_of(read_metadata(folder)).as_config(dict(overrides or {}))


def started_run(folder: Path) -> Metadata | None:
    """The metadata of the run in `folder`. Before its first checkpoint, there is none to resume."""
    return read_metadata(folder) if is_run(folder) and saved_steps(folder) else None


def continuing(config: ConfigDict, earlier: Metadata | None) -> ConfigDict:
    """A key that was chosen neither then nor now keeps the value that the run began with."""
    if earlier is None:
        return config
    record = _record_of(earlier)
    chosen = chosen_values(config)
    if chosen.get("model.null_answer") == "auto":
        del chosen["model.null_answer"]
    unchosen = {name: value for name, value in record.config.items() if name not in record.chosen}
    return resolve(chosen, defaults=flatten(config) | unchosen)


def own_tokenizer(
    folder: Path, earlier: Metadata, start: StoredModel, architecture: Architecture
) -> Tokenizer:
    """The tokenizer that a run goes on with. Refuses a backbone that has been replaced."""
    checksum = _record_of(earlier).backbone_checksum
    if architecture != earlier.spec.architecture or checksum not in (None, start.weights_checksum):
        raise InputError(
            f"{start.name} is no longer the model that {folder} started from; put that one back,"
            " or train in a new folder"
        )
    return Tokenizer.load(folder)


@contextlib.contextmanager
def claimed(folder: Path, config: ConfigDict, data: Fingerprints) -> Iterator[bool]:
    """Holds the folder for this run, and yields whether the run has finished already.

    Refuses a folder that is in use, holds other files, or holds a run with other settings or data.
    All processes call this together.
    """
    hosts.require_same(values_without(config, Trait.PER_HOST) | data)
    with contextlib.ExitStack() as stack:

        def claim() -> bool:
            _check_is_empty_or_a_run(folder)
            refusal = f"another process is training in {folder}; stop it, or use another folder"
            stack.enter_context(locks.holding(folder, folder / _LOCK_FILE, refusal))
            earlier = started_run(folder)
            if earlier is None:
                return False
            _check_same_run(folder, earlier, config, data)
            return _record_of(earlier).finished

        yield hosts.on_first(claim)


def describe(folder: Path, model: StoredModel, counts: Mapping[str, int]) -> None:
    """Writes all that the folder holds besides checkpoints and logs."""
    versions = {"msmrc_jax": __version__, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES.split()}

    def write() -> None:
        exports.save_settings(model, folder)
        model.tokenizer.save(folder)
        atomic.write_json(folder / "versions.json", versions)
        atomic.write_json(folder / "data_counts.json", counts)

    hosts.on_first(write)
    with hosts.failing_together():
        for _ in range(_SECONDS_TO_APPEAR):
            if folder / METADATA_FILE in storage.children(folder):
                return
            time.sleep(1)
        raise InputError(f"{folder} is not shared by all hosts; use gs:// or a shared mount")


def _record_of(metadata: Metadata) -> TrainingRecord:
    if metadata.training is None:
        raise InputError(f"{METADATA_FILE} has no record of training; restore it from a copy")
    return metadata.training


def _check_is_empty_or_a_run(folder: Path) -> None:
    names = {path.name for path in storage.children(folder)}
    # A run that was killed as it began may hold only a ranker's copy.
    names = {name for name in names if not name.startswith((".", RANKER_PREFIX))}
    is_export = "config.json" in names
    if names and (METADATA_FILE not in names or is_export):
        raise InputError(f"{folder} holds files but is not a run; train in a new or empty folder")


def _check_same_run(
    folder: Path, earlier: Metadata, config: ConfigDict, data: Fingerprints
) -> None:
    record = _record_of(earlier)
    stored = record.as_config()
    changes = [
        f"{key} (was {stored[key]!r})"
        for key, value in values_without(config, Trait.FREE_ON_RESUME).items()
        if value != stored[key]
    ]
    changes += [
        f"the content of {key}" for key in data if data[key] != record.data.get(key, data[key])
    ]
    new_run = f"start from its weights in a new folder with --config.model.backbone={folder}"
    if changes:
        raise InputError(
            f"{folder} was trained with other settings: {', '.join(changes)}. Leave out --config to"
            f" resume with the stored ones, or {new_run}"
        )
    if earlier.spec.joint_passages and not record.finished:
        raise InputError(
            f"{folder} reads joint passages, which are no longer trained. Its checkpoints still"
            f" answer. Finish it with msmrc_jax 0.1.0, or {new_run}"
        )
