"""`msmrc export`: writes a model as one portable folder."""

import argparse

from msmrc_jax import storage
from msmrc_jax.artifacts.stored import export_model, open_model


def run(arguments: argparse.Namespace) -> None:
    model = open_model(arguments.model, arguments.step, arguments.revision)
    export_model(model, storage.as_path(arguments.out))
