"""The commands that write a model: `tune` and `export`."""

import argparse
import dataclasses
import itertools
import json
import logging
from pathlib import Path

from msmrc_jax import atomic, storage
from msmrc_jax.artifacts import exports
from msmrc_jax.artifacts.hub import METADATA_FILE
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
    tuning.check_enough(examples)
    with answering.load_reader(arguments, arguments.data) as reader:
        folder = _folder_to_save_in(arguments, reader.model)
        chosen = [f"decode.{name}" for name in flags.reader_settings(arguments)]
        chosen += reader.model.training.chosen if reader.model.training else []
        result = tuning.tune(reader, list(reader.score_stream(examples)), chosen)

    model = result.model
    if arguments.output:
        exports.export_model(model, folder)
    else:
        logger.info("The earlier settings are kept in %s.", _kept_settings(folder))
        saved = model if is_run(folder) else exports.without_local_paths(model)
        exports.save_settings(saved, folder)

    change, is_worse = tuning.change_in_words(result.before, result.after)
    if arguments.json:
        record = {name: getattr(result, name) for name in ("settings", "decoding", "abstention")}
        record |= {"before": result.before.summary(), "after": result.after.summary()}
        record["calibration"] = model.calibration and dataclasses.asdict(model.calibration)
        print(json.dumps(record))
    else:
        print(f"Chose {result.summary()}.", change, sep="\n")
        if arguments.grid:
            _print_grid(result)
    if is_worse:
        logger.warning("By these rows, the earlier settings were better.")
    logger.info("Saved with %s.", folder)


def _kept_settings(folder: Path) -> Path:
    """Copies the model's settings to a file of a new name, and returns that."""
    copies = (folder / f"msmrc.before-tune-{number}.json" for number in itertools.count(1))
    copy = next(path for path in copies if not path.exists())
    atomic.write_json(copy, json.loads((folder / METADATA_FILE).read_bytes()))
    return copy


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


def _print_grid(result: tuning.Tuning) -> None:
    for row in result.decoding:
        row["settings"] = " ".join(f"{name}={value}" for name, value in row["settings"].items())
    print("", Table(result.decoding), "", Table(result.abstention), sep="\n")


def export(arguments: argparse.Namespace) -> None:
    model = open_model(arguments.model, arguments.step, arguments.revision)
    graphs = _onnx_files(model) if arguments.format == "onnx" else None
    exports.export_model(model, storage.as_path(arguments.out), _saved_figures(model), graphs)


def _onnx_files(model: StoredModel) -> dict[str, bytes]:
    from msmrc_jax.artifacts import onnx_graph

    task = Task(TASKS[model.spec.task], model.spec, model.decoding, model.tokenizer)
    files = {}
    for name, int8 in [("model.onnx", False), ("model.int8.onnx", True)]:
        graph = onnx_graph.build(task, model.params, int8)
        files[name] = graph.model(with_weights=True).SerializeToString()
    return files


def _saved_figures(model: StoredModel) -> list[exports.Figures]:
    """Those of this checkpoint, with the settings that the export will have."""
    return [
        (saved.data if saved.abstain else f"{saved.data} --no-abstain", saved.figures)
        for saved in (evaluating.saved(model.folder) if model.folder else [])
        if saved.step == model.step and not evaluating.departures(saved.settings, model.settings())
    ]
