"""`train`: joins a config, its data and its task to the loop, and keeps the run's folder."""

import contextlib
import dataclasses
import importlib.metadata
import logging
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import filelock
import jax
from ml_collections import ConfigDict

from msmrc_jax import __version__, atomic
from msmrc_jax.config import flatten, load_config, resolve
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.selection import Selection
from msmrc_jax.evaluation.tuning import tune
from msmrc_jax.runtime import sharding
from msmrc_jax.runtime.card import CARD, Card
from msmrc_jax.runtime.checkpoints import read_params
from msmrc_jax.runtime.pipeline import Pipeline
from msmrc_jax.runtime.stored import open_model
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.training import loop, prepare

logger = logging.getLogger(__name__)

_LOCK = ".lock"
_LIBRARIES = "jax jaxlib flax optax orbax-checkpoint grain numpy tokenizers spacy"
# These change nothing that is learnt. The data files are compared by content instead.
_FREE_ON_RESUME = (
    "mesh.",
    "decode.",
    "model.remat",
    "data.train",
    "data.dev",
    "data.cache_dir",
    "train.log_every",
    "train.evaluate_every",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.tune",
)


def train(config: ConfigDict | str | os.PathLike[str], workdir: str | os.PathLike[str]) -> Path:
    """Trains into `workdir`, and returns it. The same call again resumes, or finds it finished.

    `config` comes from `load_config`, or is a config's name or file.
    """
    config = resolve(flatten(config)) if isinstance(config, ConfigDict) else load_config(config)
    fingerprints = prepare.data_fingerprints(config)
    mesh = sharding.make_mesh(config)
    with _claimed(workdir) as folder:
        if (folder / "checkpoints").is_dir() and any((folder / "checkpoints").glob("*[0-9]")):
            earlier = Card.load(folder)
            _check_same_run(folder, earlier, config, fingerprints)
            if earlier.finished:
                logger.info("%s has finished training already.", folder)
                return folder

        start = open_model(config.model.backbone)
        task = build_task(config, start.card.architecture, start.tokenizer)
        pipeline = Pipeline(task)
        store = prepare.prepare(task, fingerprints)
        dev = prepare.dev_examples(config, store)
        selection = Selection(pipeline, dev)
        if not selection.examples:
            logger.warning("There is no dev data, so the last checkpoint is used, untuned.")

        card = Card(config, task.architecture, data=fingerprints)
        card.save(folder)
        task.tokenizer.save(folder)
        atomic.write_json(folder / "versions.json", _versions())
        atomic.write_json(folder / "data_counts.json", store.counts)

        pretrained = start.params if config.model.pretrained else {}
        loop.fit(task, pretrained, store, mesh, folder, selection if selection.examples else None)
        if config.train.tune and selection.examples:
            params, step = read_params(folder, None)
            tuning = tune(pipeline, jax.device_put(params), dev, selection.best_scores.get(step))
            logger.info("Tuned on %d dev questions: %s", len(dev), tuning.settings)
            card = dataclasses.replace(card, tuned=tuning.settings, calibration=tuning.calibration)
        dataclasses.replace(card, finished=True).save(folder)
    return folder


@contextlib.contextmanager
def _claimed(workdir: str | os.PathLike[str]) -> Iterator[Path]:
    """The run's folder, under a lock that dies with this process."""
    folder = Path(workdir).expanduser()
    if "://" in os.fspath(workdir):
        raise InputError(f"{workdir} is not a local path; give a local or mounted folder")
    folder.mkdir(parents=True, exist_ok=True)
    is_run = (folder / CARD).is_file() and not (folder / "config.json").exists()
    if not is_run and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError(f"{folder} holds files but is not a run; train in a new or empty folder")
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"another process is training in {folder}; stop it, or use another folder"
        ) from None
    with lock:
        yield folder


def _check_same_run(
    folder: Path, earlier: Card, config: ConfigDict, fingerprints: dict[str, list[str]]
) -> None:
    before, now = flatten(earlier.config), flatten(config)
    changed = [
        f"{key} (was {before[key]!r})"
        for key in now
        if now[key] != before[key] and not key.startswith(_FREE_ON_RESUME)
    ]
    changed += [f"the content of {k}" for k in fingerprints if fingerprints[k] != earlier.data[k]]
    if changed:
        raise InputError(
            f"{folder} was trained with other settings: {', '.join(changed)}. Change them back to"
            f" resume, or start from its weights in a new folder with"
            f" --config.model.backbone={folder}"
        )


def _versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES.split()}
    return {"msmrc_jax": __version__, "python": platform.python_version(), **versions}
