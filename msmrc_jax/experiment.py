"""`train`: joins a config, its data and its task to the loop."""

import dataclasses
import logging
import os
from pathlib import Path

from ml_collections import ConfigDict

from msmrc_jax import storage
from msmrc_jax.artifacts.checkpoints import read_params
from msmrc_jax.artifacts.metadata import ModelMetadata
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.config import flatten, load_config, resolve
from msmrc_jax.dataset import sources
from msmrc_jax.devices import hosts, sharding
from msmrc_jax.evaluation.selection import Selection
from msmrc_jax.evaluation.tuning import tune
from msmrc_jax.inference.pipeline import Pipeline
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.training import loop, prepare, run_folder
from msmrc_jax.training.state import check_mesh

logger = logging.getLogger(__name__)


def train(config: ConfigDict | str | os.PathLike[str], workdir: str | os.PathLike[str]) -> Path:
    """Trains into `workdir`, and returns it. The same call again resumes, or finds it finished.

    `config` comes from `load_config`, or is a config's name or file. After SIGTERM it saves a
    checkpoint and raises `SystemExit(143)`.
    """
    config = resolve(flatten(config)) if isinstance(config, ConfigDict) else load_config(config)
    hosts.connect()
    with hosts.failing_together():
        folder, fingerprints = storage.as_path(workdir), sources.fingerprints(config)
        mesh = sharding.make_mesh(config.mesh)
    with run_folder.claimed(folder, config, fingerprints) as finished:
        if finished:
            logger.info("%s has finished training already.", folder)
            return folder
        with hosts.failing_together():
            start = open_model(config.model.backbone)
            task = build_task(config, start.metadata.architecture, start.tokenizer)
            check_mesh(task, mesh)
            pipeline = Pipeline(task, mesh=mesh)
        store = prepare.prepare(task, fingerprints)
        dev = sources.dev_examples(config, store)
        selection = Selection(pipeline, dev)
        if not selection.examples:
            logger.warning("There is no dev data, so the last checkpoint is used, untuned.")
        metadata = ModelMetadata(config, task.architecture, data=fingerprints)
        run_folder.describe(folder, metadata, task.tokenizer, store.counts)

        pretrained = start.params if config.model.pretrained else {}
        loop.fit(task, pretrained, store, mesh, folder, selection if selection.examples else None)
        if config.train.tune and selection.examples:
            hosts.gather(None)  # The first process may still be writing the last score.
            params, step = read_params(folder, None)
            tuning = tune(pipeline, pipeline.place(params), dev, selection.best_scores.get(step))
            logger.info("Tuned on %d dev questions: %s", len(dev), tuning.settings)
            metadata = dataclasses.replace(
                metadata, tuned=tuning.settings, calibration=tuning.calibration
            )
        hosts.on_first(lambda: dataclasses.replace(metadata, finished=True).save(folder))
    return folder
