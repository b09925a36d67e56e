"""`msmrc tune`: sweeps the decoding settings, calibrates, and saves the best with the model."""

import argparse
import contextlib
import dataclasses
import json
import logging
from collections.abc import Mapping
from pathlib import Path

from msmrc_jax import storage
from msmrc_jax.artifacts import stored
from msmrc_jax.cli import flags
from msmrc_jax.config import Trait, settings_with
from msmrc_jax.dataset.reading import read_examples
from msmrc_jax.devices.report import log_devices
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.tuning import Tuning, tune
from msmrc_jax.example import with_references
from msmrc_jax.inference.reader import open_pipeline
from msmrc_jax.table import Table

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    given = flags.reader_settings(arguments)
    all_examples = read_examples(arguments.data, **flags.layout(arguments))
    labelled = (with_references(example, arguments.references) for example in all_examples)
    examples = [example for example in labelled if example]
    log_devices()
    model = stored.open_model(arguments.model, arguments.step, arguments.revision)
    folder = _folder_to_save_in(arguments, model)

    with contextlib.closing(open_pipeline(model, given)) as pipeline:
        params = pipeline.place(model.params)
        tuning = tune(pipeline, params, examples, keep_threshold="abstain_threshold" in given)
    given_to_store = {name: given[name] for name in given if name in settings_with(Trait.STORED)}
    metadata = dataclasses.replace(
        model.metadata,
        tuned=model.metadata.tuned | given_to_store | tuning.settings,
        calibration=tuning.calibration or model.metadata.calibration,
        confidence_calibration=(
            tuning.confidence_calibration or model.metadata.confidence_calibration
        ),
    )
    if arguments.output:
        stored.export_model(dataclasses.replace(model, metadata=metadata), folder)
    else:
        metadata.save(folder)

    if arguments.json:
        print(json.dumps(dataclasses.asdict(tuning)))
    else:
        _print_tables(tuning)
    logger.info("Saved with %s: %s", folder, _settings_text(metadata.tuned))


def _folder_to_save_in(arguments: argparse.Namespace, model: stored.StoredModel) -> Path:
    """A new export's folder, or else the model's own if it can keep the settings."""
    if arguments.output:
        folder = storage.as_path(arguments.output)
        stored.check_export_folder(folder)
        return folder
    if model.folder is None:
        raise InputError(f"{arguments.model} is not your own run or export; add --output DIR")
    if not model.metadata.finished or arguments.step is not None:
        raise InputError(
            "a run keeps only the settings of its best checkpoint, once training has ended;"
            " add --output DIR"
        )
    return model.folder


def _print_tables(tuning: Tuning) -> None:
    rows = [
        {
            "settings": _settings_text(row["settings"]),
            "rouge_l": row["rouge_l"],
            "bleu_1": row["bleu_1"],
        }
        for row in tuning.decoding
    ]
    print(Table(rows))
    if tuning.abstention:
        print()
        print(Table(tuning.abstention))
    else:
        logger.warning("Too few questions to calibrate the score on; give more.")
    if tuning.made_unanswerable:
        logger.info("Made %d unanswerable questions from the data.", tuning.made_unanswerable)


def _settings_text(settings: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items()) or "current"
