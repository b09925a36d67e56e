"""The commands that write a model: `tune` and `export`."""

import argparse
import dataclasses
import json
import logging
from pathlib import Path

from msmrc_jax import storage
from msmrc_jax.artifacts import exports
from msmrc_jax.artifacts.stored import StoredModel, is_run, open_model
from msmrc_jax.cli import answering, flags
from msmrc_jax.dataset.reading import read_examples
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import evaluating, tuning
from msmrc_jax.example import with_references
from msmrc_jax.table import Table
from msmrc_jax.tasks.registry import TASKS
from msmrc_jax.tasks.task import Task

logger = logging.getLogger(__name__)


def tune(arguments: argparse.Namespace) -> None:
    all_examples = read_examples(arguments.data, **flags.layout(arguments))
    labelled = (with_references(example, arguments.references) for example in all_examples)
    examples = [example for example in labelled if example]
    with answering.load_reader(arguments, arguments.data) as reader:
        folder = _folder_to_save_in(arguments, reader.model)
        result = tuning.tune(reader, examples)
    if not result.abstention:
        logger.warning("Too few questions to calibrate the score on; give more.")
    if result.made_unanswerable:
        logger.info("Made %d unanswerable questions from the data.", result.made_unanswerable)

    model = result.model
    if arguments.output:
        exports.export_model(model, folder)
    else:
        saved = model if is_run(folder) else exports.without_local_paths(model)
        exports.save_settings(saved, folder)

    if arguments.json:
        calibration = model.calibration and dataclasses.asdict(model.calibration)
        tables = {name: value for name, value in vars(result).items() if name != "model"}
        print(json.dumps(tables | {"calibration": calibration}))
    else:
        _print_result(result, arguments.grid)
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


def _print_result(result: tuning.Tuning, shows_grid: bool) -> None:
    changes = {key: value for key, value in result.settings.items() if key != "abstain_threshold"}
    after = next(row["rouge_l"] for row in result.decoding if row["settings"] == changes)
    before = result.decoding[0]["rouge_l"]
    print(f"Chose {result.summary()}.")
    print(f"ROUGE-L on these rows: {before:.1f} before, {after:.1f} after.")
    for rates in result.abstention:
        if rates["abstain_threshold"] == result.settings["abstain_threshold"]:
            print(
                f"It answers {rates['answerable_answered']:.1f}% of the answerable questions, and"
                f" refuses {rates['unanswerable_refused']:.1f}% of the others."
            )
    if shows_grid:
        for row in result.decoding:
            row["settings"] = " ".join(f"{name}={value}" for name, value in row["settings"].items())
        for rows in filter(None, [result.decoding, result.abstention]):
            print(f"\n{Table(rows)}")


def export(arguments: argparse.Namespace) -> None:
    model = open_model(arguments.model, arguments.step, arguments.revision)
    graphs = _onnx_files(model) if arguments.format == "onnx" else None
    exports.export_model(model, storage.as_path(arguments.out), _saved_figures(model), graphs)


def _onnx_files(model: StoredModel) -> dict[str, bytes]:
    from msmrc_jax.artifacts import onnx_graph

    task = Task(TASKS[model.spec.task], model.spec, model.decoding, model.tokenizer)
    return {
        name: onnx_graph.build(task, model.params, int8).SerializeToString()
        for name, int8 in [("model.onnx", False), ("model.int8.onnx", True)]
    }


def _saved_figures(model: StoredModel) -> list[exports.Figures]:
    """Those of this checkpoint, with the settings that the export will have."""
    return [
        (saved.data if saved.abstain else f"{saved.data} --no-abstain", saved.figures)
        for saved in (evaluating.saved(model.folder) if model.folder else [])
        if saved.step == model.step and not evaluating.departures(saved.settings, model.settings())
    ]
