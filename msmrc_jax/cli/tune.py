"""`msmrc tune`."""

import argparse
import dataclasses
import json
import logging

from msmrc_jax import storage
from msmrc_jax.artifacts import stored
from msmrc_jax.cli import flags, output
from msmrc_jax.config import Trait, settings_with
from msmrc_jax.dataset.reading import read_examples
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.tuning import Tuning, tune
from msmrc_jax.example import with_references
from msmrc_jax.inference.reader import open_pipeline

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    read = read_examples(arguments.data, **flags.layout(arguments))
    examples = [
        found for example in read if (found := with_references(example, arguments.references))
    ]
    model = stored.open_model(arguments.model, arguments.step, arguments.revision)
    out = arguments.output and storage.as_path(arguments.output)
    if out:
        stored.check_export_folder(out)
    elif model.folder is None:
        raise InputError(f"{arguments.model} is not your own run or export; add --output DIR")
    elif not model.metadata.finished or arguments.step is not None:
        raise InputError(
            "a run keeps only the settings of its best checkpoint, once training has ended;"
            " add --output DIR"
        )
    given = flags.reader_settings(arguments)
    pipeline = open_pipeline(model, given)
    tuning = tune(pipeline, pipeline.place(model.params), examples)
    kept = {name: given[name] for name in given if name in settings_with(Trait.STORED)}
    settings = model.metadata.tuned | kept | tuning.settings
    metadata = dataclasses.replace(
        model.metadata, tuned=settings, calibration=tuning.calibration or model.metadata.calibration
    )
    if out:
        stored.export_model(dataclasses.replace(model, metadata=metadata), out)
    elif model.folder:
        metadata.save(model.folder)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(tuning)))
    else:
        _print_tables(tuning)
    logger.info("Saved with %s: %s", out or model.folder, _spelt(settings))


def _print_tables(tuning: Tuning) -> None:
    rows = [[_spelt(row["settings"]), row["rouge_l"], row["bleu_1"]] for row in tuning.decoding]
    output.print_table(["settings", "rouge_l", "bleu_1"], rows)
    if tuning.abstention:
        print()
        output.print_table(list(tuning.abstention[0]), [[*r.values()] for r in tuning.abstention])
    else:
        logger.warning("Too few questions to calibrate the score on; give more.")
    if tuning.made_unanswerable:
        logger.info("Made %d unanswerable questions from the data.", tuning.made_unanswerable)


def _spelt(settings: dict[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items()) or "current"
