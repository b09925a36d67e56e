"""`msmrc export`: writes a model as one portable folder."""

import argparse

from msmrc_jax import storage
from msmrc_jax.artifacts.model_card import Figures
from msmrc_jax.artifacts.stored import StoredModel, export_model, open_model
from msmrc_jax.config.key import Trait
from msmrc_jax.config.keys import values_with
from msmrc_jax.evaluation import evaluating


def run(arguments: argparse.Namespace) -> None:
    model = open_model(arguments.model, arguments.step, arguments.revision)
    export_model(model, storage.as_path(arguments.out), _saved_figures(model))


def _saved_figures(model: StoredModel) -> list[Figures]:
    """Those of this checkpoint, with the settings that the export will have."""
    settings = values_with(model.metadata.settings({}), Trait.STORED)
    return [
        (saved.data if saved.abstain else f"{saved.data} --no-abstain", saved.figures)
        for saved in (evaluating.saved(model.folder) if model.folder else [])
        if saved.step == model.step and saved.settings.items() <= settings.items()
    ]
