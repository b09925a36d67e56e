"""`train`: joins a config, its data and its task to the training loop, and tunes the result."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from jax.sharding import Mesh
from ml_collections import ConfigDict

from msmrc_jax import finetuning, storage
from msmrc_jax.artifacts import stored, truncation
from msmrc_jax.artifacts.checkpoints import read_params
from msmrc_jax.artifacts.metadata import ModelMetadata
from msmrc_jax.config import flatten, load_config, resolve
from msmrc_jax.dataset import sources
from msmrc_jax.devices import hosts, sharding
from msmrc_jax.devices.report import log_devices
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.selection import Selection
from msmrc_jax.evaluation.tuning import Tuning, tune
from msmrc_jax.example import Example
from msmrc_jax.formats.names import parse_columns
from msmrc_jax.inference.pipeline import Pipeline, has_own_threshold
from msmrc_jax.tasks.registry import build_task, check_names
from msmrc_jax.training import loop, prepare, run_folder, trackers
from msmrc_jax.training.logs import Callback
from msmrc_jax.training.state import check_mesh

logger = logging.getLogger(__name__)


def train(
    config: ConfigDict | str | os.PathLike[str],
    workdir: str | os.PathLike[str],
    *,
    callbacks: Iterable[Callback] = (),
) -> Path:
    """Trains into `workdir`, and returns it. The same call again resumes, or finds it finished.

    After SIGTERM it saves a checkpoint and raises `SystemExit(143)`.

    Args:
        config: What `load_config` returned, or a config's name or file.
        workdir: The run's folder, local or `gs://`.
        callbacks: Functions that are called, in every process, with each new line of
            `metrics.jsonl`: a dict of "step", "split" ("train" or "dev") and the figures. An
            exception from one stops the run, which can be resumed.
    """
    requested = config if isinstance(config, ConfigDict) else load_config(config)
    # Mistakes are refused here, before any waiting.
    checked = resolve(flatten(requested))
    check_names(checked)
    parse_columns(checked.data.columns)
    callbacks = _checked_callbacks(callbacks)
    folder = storage.as_path(workdir)

    hosts.connect()
    log_devices()
    settings = run_folder.settings_for(folder, requested)
    with hosts.failing_together():
        fingerprints = sources.fingerprints(settings.config)
        revision = stored.backbone_revision(settings.config, folder)
        inherited = finetuning.with_inherited(settings.config, requested, revision)
        settings = settings._replace(config=inherited)
        mesh = sharding.make_mesh(settings.config.mesh)
    with run_folder.claimed(folder, settings.config, fingerprints) as is_finished:
        if is_finished:
            logger.info("%s has finished training already.", folder)
        else:
            _train_and_tune(folder, settings, fingerprints, mesh, callbacks)
    return folder


def _checked_callbacks(callbacks: Iterable[Callback]) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise InputError(f"callbacks must be a list of functions, not {callbacks!r}")
    return listed


def _train_and_tune(
    folder: Path,
    settings: run_folder.RunSettings,
    fingerprints: run_folder.Fingerprints,
    mesh: Mesh,
    callbacks: list[Callback],
) -> None:
    config = settings.config
    with hosts.failing_together():
        revision = stored.backbone_revision(config, folder)
        backbone = stored.open_model(config.model.backbone, revision=revision)
        architecture = truncation.kept_architecture(config, backbone.metadata.architecture)
        task = build_task(config, architecture, backbone.tokenizer)
    hosts.require_same({"the Hub commit of model.backbone": backbone.commit})
    _ = task.model  # All hosts build it together, so it comes before a block that one may leave.
    with hosts.failing_together():
        check_mesh(task, mesh)
        pipeline = Pipeline(task, mesh=mesh)

    store = prepare.prepare(task, fingerprints)
    dev_examples = sources.dev_examples(config, store)
    selection = Selection(pipeline, dev_examples)
    has_dev_data = bool(selection.examples)
    if not has_dev_data:
        logger.warning("There is no dev data, so the last checkpoint is used, untuned.")
    metadata = ModelMetadata(
        config,
        task.architecture,
        data=fingerprints,
        backbone_commit=backbone.commit,
        shipped_configs=settings.shipped_configs,
    )
    run_folder.describe(folder, metadata, task.tokenizer, store.counts)

    pretrained = truncation.kept_params(backbone, architecture) if config.model.pretrained else {}
    evaluate = selection if has_dev_data else None
    with contextlib.closing(pipeline), trackers.tracking(folder, config) as send_to_trackers:
        loop.fit(
            task,
            pretrained,
            store,
            mesh,
            folder,
            evaluate,
            [send_to_trackers, *callbacks],
            freeze_final_norm=settings.started_in_version_1,
        )
        if config.train.tune and has_dev_data:
            hosts.gather(None)  # The first process may still be writing the last score.
            params, best_step = read_params(folder, None)
            tuning = tune(
                pipeline,
                pipeline.place(params),
                dev_examples,
                selection.best_scores.get(best_step),
                min_questions=finetuning.MIN_QUESTIONS_TO_CALIBRATE if config.model.inherit else 0,
                keep_threshold=has_own_threshold(config),
            )
            metadata = _with_tuning(metadata, tuning, len(dev_examples))
            if config.model.inherit:
                trained = stored.StoredModel(metadata, task.tokenizer, params)
                _compare(backbone, trained, selection.examples)
        if config.model.inherit and not metadata.calibration:
            metadata = finetuning.with_starting_abstention(metadata, backbone.metadata)
        hosts.on_first(lambda: dataclasses.replace(metadata, finished=True).save(folder))


def _with_tuning(metadata: ModelMetadata, tuning: Tuning, question_count: int) -> ModelMetadata:
    chosen = ", ".join(f"{name}={value}" for name, value in tuning.settings.items())
    logger.info("Tuned on %d dev questions: %s.", question_count, chosen or "nothing was changed")
    if not tuning.calibration and not metadata.config.model.inherit:
        logger.warning("That is too few to calibrate on; run `msmrc tune` on more rows.")
    return dataclasses.replace(
        metadata,
        tuned=tuning.settings,
        calibration=tuning.calibration,
        confidence_calibration=tuning.confidence_calibration,
    )


def _compare(
    starting: stored.StoredModel, trained: stored.StoredModel, examples: list[Example]
) -> None:
    before = finetuning.rouge_l_of(starting, examples)
    after = finetuning.rouge_l_of(trained, examples)
    logger.log(
        logging.INFO if after >= before else logging.WARNING,
        "ROUGE-L on the %d answerable dev questions: %.1f before training, and %.1f after.",
        len(examples),
        before,
        after,
    )
