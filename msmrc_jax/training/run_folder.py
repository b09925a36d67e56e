"""A run's folder: who may train in it, whether it holds the same run, and what describes it."""

import contextlib
import importlib.metadata
import logging
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from ml_collections import ConfigDict

from msmrc_jax import __version__, atomic, storage
from msmrc_jax.artifacts.checkpoints import saved_steps
from msmrc_jax.artifacts.metadata import METADATA_FILE, ModelMetadata
from msmrc_jax.config import Trait, first_release, flatten, resolve, resuming, values_without
from msmrc_jax.config.origin import ShippedValues
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InputError
from msmrc_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

# The hashes of the data's files, under "data.train" and "data.dev".
Fingerprints = dict[str, list[str]]

_LOCK_FILE = ".lock"
_LIBRARIES = "jax jaxlib flax optax orbax-checkpoint grain numpy tokenizers spacy"


class RunSettings(NamedTuple):
    """The config to train with, and the shipped configs as they were when the run started."""

    config: ConfigDict
    shipped_configs: ShippedValues | None

    @property
    def started_in_version_1(self) -> bool:
        """Only that format version did not record the shipped configs."""
        return self.shipped_configs is None


def settings_for(folder: Path, requested: ConfigDict) -> RunSettings:
    """The requested config, checked, with any later change to a shipped config undone.

    All processes call this together.
    """

    def read() -> tuple[dict[str, Any], ShippedValues | None]:
        earlier = _started_run(folder)
        if earlier is None:
            return {}, resuming.shipped_values(requested)
        at_start = earlier.shipped_configs
        if at_start is None:
            at_start = first_release.SHIPPED_VALUES
        return resuming.values_to_keep(requested, earlier.config, at_start), earlier.shipped_configs

    kept_values, shipped_configs = hosts.on_first(read)
    if kept_values:
        logger.warning(
            "A shipped config has changed since %s started. The run keeps %s.",
            folder,
            ", ".join(f"{key}={value}" for key, value in kept_values.items()),
        )
    return RunSettings(resolve(flatten(requested) | kept_values), shipped_configs)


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
            if not storage.is_remote(folder):
                stack.enter_context(_lock(folder))
            earlier = _started_run(folder)
            if earlier is None:
                return False
            _check_same_run(folder, earlier, config, data)
            return earlier.finished

        yield hosts.on_first(claim)


def describe(
    folder: Path, metadata: ModelMetadata, tokenizer: Tokenizer, counts: Mapping[str, int]
) -> None:
    """Writes all that the folder holds besides checkpoints and logs."""

    def write() -> None:
        metadata.save(folder)
        tokenizer.save(folder)
        atomic.write_json(folder / "versions.json", _versions())
        atomic.write_json(folder / "data_counts.json", counts)

    hosts.on_first(write)
    with hosts.failing_together():
        if folder / METADATA_FILE not in storage.children(folder):
            raise InputError(f"{folder} is not shared by all hosts; use gs:// or a shared mount")


def _started_run(folder: Path) -> ModelMetadata | None:
    """The metadata of the run in `folder`. Before its first checkpoint, there is none to resume."""
    if (folder / METADATA_FILE).exists() and saved_steps(folder):
        return ModelMetadata.load(folder)
    return None


def _check_is_empty_or_a_run(folder: Path) -> None:
    names = {path.name for path in storage.children(folder) if not path.name.startswith(".")}
    is_export = "config.json" in names
    if names and (METADATA_FILE not in names or is_export):
        raise InputError(f"{folder} holds files but is not a run; train in a new or empty folder")


def _lock(folder: Path) -> contextlib.AbstractContextManager[Any]:
    """A lock that dies with this process."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"another process is training in {folder}; stop it, or use another folder"
        ) from None


def _check_same_run(
    folder: Path, earlier: ModelMetadata, config: ConfigDict, data: Fingerprints
) -> None:
    changes = [
        f"{key} (was {earlier.config[key]!r})"
        for key, value in values_without(config, Trait.FREE_ON_RESUME).items()
        if value != earlier.config[key]
    ]
    changes += [f"the content of {key}" for key in data if data[key] != earlier.data[key]]
    if changes:
        raise InputError(
            f"{folder} was trained with other settings: {', '.join(changes)}. Change them back to"
            f" resume, or start from its weights in a new folder with"
            f" --config.model.backbone={folder}"
        )


def _versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES.split()}
    return {"msmrc_jax": __version__, "python": platform.python_version(), **versions}
