"""`msmrc export`: writes a model as one portable folder."""

import argparse

from msmrc_jax import storage
from msmrc_jax.artifacts.exports import Figures, export_model
from msmrc_jax.artifacts.stored import StoredModel, open_model
from msmrc_jax.evaluation import evaluating
from msmrc_jax.tasks.registry import TASKS
from msmrc_jax.tasks.task import Task


def run(arguments: argparse.Namespace) -> None:
    model = open_model(arguments.model, arguments.step, arguments.revision)
    graphs = _onnx_files(model) if arguments.format == "onnx" else None
    export_model(model, storage.as_path(arguments.out), _saved_figures(model), graphs)


def _onnx_files(model: StoredModel) -> dict[str, bytes]:
    from msmrc_jax.artifacts import onnx_graph

    task = Task(TASKS[model.spec.task], model.spec, model.decoding, model.tokenizer)
    return {
        name: onnx_graph.build(task, model.params, int8).SerializeToString()
        for name, int8 in [("model.onnx", False), ("model.int8.onnx", True)]
    }


def _saved_figures(model: StoredModel) -> list[Figures]:
    """Those of this checkpoint, with the settings that the export will have."""
    return [
        (saved.data if saved.abstain else f"{saved.data} --no-abstain", saved.figures)
        for saved in (evaluating.saved(model.folder) if model.folder else [])
        if saved.step == model.step and not evaluating.departures(saved.settings, model.settings())
    ]
