"""What the commands that answer share: a reader on every device, and one process that writes."""

import argparse
import contextlib
from typing import TextIO

import jax

from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.cli import destinations, flags
from msmrc_jax.dataset.reading import fingerprint
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InputError
from msmrc_jax.inference import reader
from msmrc_jax.inference.networks import Runtime


def open_reader(arguments: argparse.Namespace, data: str | None) -> reader.Reader:
    """`data` is the file to answer. Without one, questions come singly and need one device."""
    settings = flags.reader_settings(arguments)
    runtime = Runtime(workers=settings.pop("workers", 0), uses_all_devices=bool(data))
    with hosts.failing_together():
        model = open_model(arguments.model, arguments.step, arguments.revision, settings)
    if data and jax.process_count() > 1:
        if data == "-":
            raise InputError("several processes can't share standard input; name a file")
        work = {"the data": fingerprint(data), "the weights": model.weights_checksum}
        hosts.require_same(work | settings)
    return reader.open_reader(model, runtime, warns_if_uncalibrated=arguments.command != "tune")


def opened_by_first(
    name: str | None, arguments: argparse.Namespace
) -> contextlib.AbstractContextManager[TextIO]:
    """Opens an output in the first process. The others get their muted standard output."""
    return destinations.opened(name if hosts.is_first() else None, arguments)
