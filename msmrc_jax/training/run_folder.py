"""A run's folder: who may train in it, whether it is the same run, and what it says of itself."""

import contextlib
import importlib.metadata
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from msmrc_jax import __version__, atomic, storage
from msmrc_jax.artifacts.checkpoints import saved_steps
from msmrc_jax.artifacts.metadata import METADATA_FILE, ModelMetadata
from msmrc_jax.config import Trait, values_without
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InputError
from msmrc_jax.text.tokenizer import Tokenizer

_LOCK = ".lock"
_LIBRARIES = "jax jaxlib flax optax orbax-checkpoint grain numpy tokenizers spacy"


@contextlib.contextmanager
def claimed(folder: Path, config: ConfigDict, data: dict[str, list[str]]) -> Iterator[bool]:
    """Holds the folder for this run, and yields whether the run has finished already."""
    settings = values_without(config, Trait.PER_HOST)
    hosts.require_same(settings | data)
    with contextlib.ExitStack() as stack:

        def claim() -> bool:
            _check_is_free(folder)
            if not storage.is_remote(folder):
                stack.enter_context(_lock(folder))
            if not saved_steps(folder):
                return False
            earlier = ModelMetadata.load(folder)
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


def _check_is_free(folder: Path) -> None:
    names = {path.name for path in storage.children(folder) if not path.name.startswith(".")}
    if names and (METADATA_FILE not in names or "config.json" in names):
        raise InputError(f"{folder} holds files but is not a run; train in a new or empty folder")


def _lock(folder: Path) -> Any:
    """A lock that dies with this process."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"another process is training in {folder}; stop it, or use another folder"
        ) from None


def _check_same_run(
    folder: Path, earlier: ModelMetadata, config: ConfigDict, data: dict[str, list[str]]
) -> None:
    before, now = earlier.config, values_without(config, Trait.FREE_ON_RESUME)
    changed = [f"{key} (was {before[key]!r})" for key in now if now[key] != before[key]]
    changed += [f"the content of {key}" for key in data if data[key] != earlier.data[key]]
    if changed:
        raise InputError(
            f"{folder} was trained with other settings: {', '.join(changed)}. Change them back to"
            f" resume, or start from its weights in a new folder with"
            f" --config.model.backbone={folder}"
        )


def _versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES.split()}
    return {"msmrc_jax": __version__, "python": platform.python_version(), **versions}
