"""`train`: from a config to a trained, tuned model in a run's folder."""

import dataclasses
import logging
import os
from collections.abc import Iterable
from pathlib import Path

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from msmrc_jax import finetuning, storage
from msmrc_jax.artifacts import checkpoints, exports, stored
from msmrc_jax.artifacts.metadata import Metadata, TrainingRecord
from msmrc_jax.artifacts.stored import StoredModel
from msmrc_jax.config.loading import chosen_values, flatten, load_config, resolve
from msmrc_jax.dataset import prepare, sources
from msmrc_jax.dataset.sources import Fingerprints
from msmrc_jax.dataset.store import Store
from msmrc_jax.devices import hosts, sharding
from msmrc_jax.devices.numerics import log_devices
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import tuning
from msmrc_jax.formats.names import parse_columns
from msmrc_jax.inference.networks import Runtime
from msmrc_jax.inference.reader import Reader
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.registry import build_task, check_names
from msmrc_jax.tasks.task import Task
from msmrc_jax.training import loop, run_folder
from msmrc_jax.training.logs import Callback, tracking
from msmrc_jax.training.state import check_mesh

logger = logging.getLogger(__name__)


def train(
    config: ConfigDict | str | os.PathLike[str] | None,
    workdir: str | os.PathLike[str],
    *,
    callbacks: Iterable[Callback] = (),
) -> Path:
    """Trains into `workdir`, and returns it. The same call again resumes, or finds it finished.

    After SIGTERM it saves a checkpoint and raises `SystemExit(143)`.

    Args:
        config: What `load_config` returned, or a config's name or file. None resumes the run with
            the config that it has stored.
        workdir: The run's folder, local or `gs://`.
        callbacks: Functions that are called, in every process, with each new line of
            `metrics.jsonl`: a dict of "step", "split" ("train" or "dev") and the figures. An
            exception from one stops the run, which can be resumed.
    """
    folder = storage.as_path(workdir)
    requested = _checked_config(config, folder)  # Mistakes are refused here, before any waiting.
    listed = list(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise InputError(f"callbacks must be a list of functions, not {callbacks!r}")

    hosts.connect()
    with hosts.failing_together():
        earlier = run_folder.started_run(folder)
        settings = run_folder.continuing(requested, earlier)
        fingerprints = sources.fingerprints(settings)
        mesh = sharding.make_mesh(settings.mesh)
    with run_folder.claimed(folder, settings, fingerprints) as is_finished:
        if is_finished:
            logger.info("%s has finished training already.", folder)
        else:
            _train_and_tune(folder, settings, earlier, fingerprints, mesh, listed)
    return folder


def prepared_store(task: Task, fingerprints: Fingerprints) -> Store:
    """Opens the task's prepared rows. The hosts that lack them share the work of making them."""
    folder = prepare.store_folder(task.featurizer, task.parts.fingerprint, fingerprints)
    with hosts.failing_together():
        store = Store.open(folder)
    writers = [process for process, lacks in enumerate(hosts.gather(store is None)) if lacks]
    # Each file has one writer, since Cloud Storage allows one write a second to an object.
    if len(writers) > 1:
        writers = [process for process in hosts.sharing(folder) if process in writers]
    with hosts.failing_together():
        if store is None:
            writer = writers.index(jax.process_index())
            shards = prepare.write_missing_shards(task.featurizer, folder, writer, len(writers))
    with hosts.failing_together():
        if store is None:
            store = Store.seal(folder, shards, write_manifest=writer == 0)
        return prepare.checked(store, folder, task.config)


def _checked_config(given: ConfigDict | str | os.PathLike[str] | None, folder: Path) -> ConfigDict:
    if given is None:
        config = run_folder.stored_config(folder)
    elif isinstance(given, ConfigDict):
        config = resolve(chosen_values(given), defaults=flatten(given))
    else:
        config = load_config(given)
    check_names(config)
    parse_columns(config.data.columns)
    return config


def _train_and_tune(
    folder: Path,
    config: ConfigDict,
    earlier: Metadata | None,
    fingerprints: Fingerprints,
    mesh: Mesh,
    callbacks: list[Callback],
) -> None:
    with hosts.failing_together():
        # A run keeps the commit that it began with, even if the branch has moved since.
        revision = (earlier and earlier.backbone_commit) or config.model.revision
        start = stored.open_weights(config.model.backbone, revision=revision)
    hosts.require_same({"the weights of model.backbone": start.weights_checksum})
    if earlier is None:
        config = finetuning.with_inherited(config, start)

    with hosts.failing_together():
        architecture = stored.kept_architecture(start.spec.architecture, config.model.layers)
        tokenizer = start.tokenizer
        if earlier:
            tokenizer = run_folder.own_tokenizer(folder, earlier, start, architecture)
        task = build_task(config, architecture, tokenizer)
        if earlier and earlier.spec.rationale_feedback:
            spec = dataclasses.replace(task.spec, rationale_feedback=True)
            task = dataclasses.replace(task, spec=spec)
        task.composer.answers([], task.decoding)  # Misses a parser now, and not after training.
        holder = (earlier, folder) if earlier and earlier.ranker_folders else (start, start.folder)
        rankers = stored.open_rankers(task.decoding, *holder)
    log_devices("Training", jax.devices(), task.describe())
    with hosts.failing_together():
        check_mesh(task, mesh)

    store = prepared_store(task, fingerprints)
    record = TrainingRecord(
        config=flatten(config),
        chosen=sorted(chosen_values(config)),
        data=fingerprints,
        backbone_checksum=start.weights_checksum,
    )
    if began := earlier and earlier.training:
        record = dataclasses.replace(
            record, freezes_final_norm=began.freezes_final_norm, selects_by=began.selects_by
        )
    knows_styles = task.spec.knows_styles or store.counts[sources.STYLED] > 0
    model = StoredModel(
        spec=dataclasses.replace(task.spec, knows_styles=knows_styles),
        decoding=task.decoding,
        params={},
        tokenizer=tokenizer,
        rankers=rankers,
        backbone_commit=start.commit,
        training=record,
    )
    runtime = Runtime(config.data.workers, config.model.attention_backend, uses_all_devices=True)
    with Reader(model, runtime) as reader, tracking(folder, config) as send_to_trackers:
        dev_examples = list(map(reader.check, sources.dev_examples(config, store)))
        if not any(example.answers for example in dev_examples):
            dev_examples = []
            logger.warning("There is no dev data, so the last checkpoint is used, untuned.")
        selection = tuning.Selection(dev_examples, record.selects_by)
        run_folder.describe(folder, model, store.counts)

        def evaluate(params: Params, step: int) -> dict[str, float]:
            return selection.measure(reader.with_params(sharding.whole_params(params, mesh)), step)

        loop.fit(
            task,
            start.params_up_to(architecture.layers) if config.model.pretrained else {},
            store,
            mesh,
            folder,
            evaluate if dev_examples else None,
            [send_to_trackers, *callbacks],
            freeze_final_norm=record.freezes_final_norm,
        )

        if config.train.tune and dev_examples:
            model = _tuned(reader, folder, record.chosen, selection)
        if config.model.inherit:
            model = finetuning.finish(model, start, dev_examples, runtime)
    finished = dataclasses.replace(model, training=dataclasses.replace(record, finished=True))
    hosts.on_first(lambda: exports.save_settings(finished, folder))


def _tuned(
    reader: Reader, folder: Path, chosen: list[str], selection: tuning.Selection
) -> StoredModel:
    """The run's best checkpoint, with the decoding and calibration that suit the dev examples."""
    hosts.gather(None)  # The first process may still be writing the last score.
    params, step = checkpoints.read_params(folder, None)
    reader = reader.with_params(params, step)
    examples = selection.examples
    if len(examples) < tuning.MIN_QUESTIONS:
        logger.warning(
            "%d dev questions are too few to tune on. `msmrc tune` takes %d or more.",
            len(examples),
            tuning.MIN_QUESTIONS,
        )
        return reader.model
    batch = selection.best_scores.get(step) or list(reader.score_stream(examples))
    result = tuning.tune(reader, batch, chosen)
    logger.info("Tuned on %d dev questions: %s.", len(examples), result.summary())
    return result.model
