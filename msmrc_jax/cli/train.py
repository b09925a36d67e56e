"""`msmrc train`: trains a model, or resumes its run."""

import argparse

from msmrc_jax.config import load_config


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    # Imported late, so that a misspelt key is refused without waiting for JAX.
    from msmrc_jax.experiment import train

    train(config, arguments.workdir)
