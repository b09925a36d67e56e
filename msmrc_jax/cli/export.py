"""`msmrc export`."""

import argparse
from pathlib import Path

from msmrc_jax.runtime.stored import export_model, open_model


def run(arguments: argparse.Namespace) -> None:
    export_model(open_model(arguments.model, arguments.step), Path(arguments.out).expanduser())
