"""`msmrc train`: trains a model, or resumes its run."""

import argparse

from msmrc_jax import storage
from msmrc_jax.config.loading import load_config


def run(arguments: argparse.Namespace) -> None:
    # The rest is imported late, so that a misspelt key is refused without waiting for JAX.
    config = arguments.config and load_config(arguments.config, arguments.overrides)
    from msmrc_jax.experiment import train
    from msmrc_jax.training.run_folder import stored_config

    folder = storage.as_path(arguments.workdir)
    train(config or stored_config(folder, arguments.overrides), folder)
