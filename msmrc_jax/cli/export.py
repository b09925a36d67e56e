"""`msmrc export`."""

import argparse

from msmrc_jax import storage
from msmrc_jax.artifacts.stored import export_model, open_model


def run(arguments: argparse.Namespace) -> None:
    export_model(
        open_model(arguments.model, arguments.step, arguments.revision),
        storage.as_path(arguments.out),
    )
