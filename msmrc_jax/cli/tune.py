"""`msmrc tune`: sweeps the decoding settings, calibrates, and saves the best with the model."""

import argparse
import dataclasses
import json
import logging
from pathlib import Path

from msmrc_jax import storage
from msmrc_jax.artifacts import exports
from msmrc_jax.artifacts.stored import StoredModel, is_run
from msmrc_jax.cli import answering, flags
from msmrc_jax.dataset.reading import read_examples
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.tuning import Tuning, tune
from msmrc_jax.example import with_references
from msmrc_jax.table import Table

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    all_examples = read_examples(arguments.data, **flags.layout(arguments))
    labelled = (with_references(example, arguments.references) for example in all_examples)
    examples = [example for example in labelled if example]
    with answering.open_reader(arguments, arguments.data) as reader:
        folder = _folder_to_save_in(arguments, reader.model)
        tuning = tune(reader, examples)
    if not tuning.abstention:
        logger.warning("Too few questions to calibrate the score on; give more.")
    if tuning.made_unanswerable:
        logger.info("Made %d unanswerable questions from the data.", tuning.made_unanswerable)

    model = tuning.model
    if arguments.output:
        exports.export_model(model, folder)
    else:
        exports.save_settings(
            model if is_run(folder) else exports.without_local_paths(model), folder
        )

    if arguments.json:
        calibration = model.calibration and dataclasses.asdict(model.calibration)
        tables = {name: value for name, value in vars(tuning).items() if name != "model"}
        print(json.dumps(tables | {"calibration": calibration}))
    else:
        _print_result(tuning, arguments.grid)
    logger.info("Saved with %s.", folder)


def _folder_to_save_in(arguments: argparse.Namespace, model: StoredModel) -> Path:
    """A new export's folder, or else the model's own if it can keep the settings."""
    if arguments.output:
        folder = storage.as_path(arguments.output)
        exports.check_export_folder(folder)
        return folder
    if model.folder is None or not model.is_writable:
        raise InputError(f"{arguments.model} is not your own run or export; add --output DIR")
    if arguments.step is not None or (model.training and not model.training.finished):
        raise InputError(
            "a run keeps only the settings of its best checkpoint, once training has ended;"
            " add --output DIR"
        )
    return model.folder


def _print_result(tuning: Tuning, shows_grid: bool) -> None:
    before = tuning.decoding[0]
    chosen = [row for row in tuning.decoding if row["settings"].items() <= tuning.settings.items()]
    print(f"Chose {tuning.summary()}.")
    print(
        f"ROUGE-L on these rows: {before['rouge_l']:.1f} before, {chosen[-1]['rouge_l']:.1f} after."
    )
    for row in tuning.abstention:
        if row["abstain_threshold"] == tuning.settings["abstain_threshold"]:
            print(
                f"It answers {row['answerable_answered']:.1f}% of the answerable questions, and"
                f" refuses {row['unanswerable_refused']:.1f}% of the others."
            )
    if shows_grid:
        rows = [
            row
            | {"settings": " ".join(f"{name}={value}" for name, value in row["settings"].items())}
            for row in tuning.decoding
        ]
        print("", Table(rows), "", Table(tuning.abstention) if tuning.abstention else "", sep="\n")
