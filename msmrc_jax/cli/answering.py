"""What `answer` and `evaluate` share: a reader on every device, and one writer."""

import argparse
import contextlib
from typing import TextIO

import jax

from msmrc_jax.artifacts.stored import StoredModel, open_model
from msmrc_jax.cli import flags, output
from msmrc_jax.dataset.reading import fingerprint
from msmrc_jax.devices import hosts, sharding
from msmrc_jax.errors import InputError
from msmrc_jax.inference.reader import Reader


def open_reader(arguments: argparse.Namespace, data: str | None) -> tuple[Reader, StoredModel]:
    """`data` is the file to answer, if there is one. One question needs only one device."""
    model = open_model(arguments.model, arguments.step, arguments.revision)
    settings = flags.reader_settings(arguments)
    if data and jax.process_count() > 1:
        if data == "-":
            raise InputError("several processes can't share standard input; name a file")
        hosts.require_same({"the data": fingerprint(data), "the step": model.step, **settings})
    return Reader(model, settings, sharding.data_parallel_mesh() if data else None), model


def destination(
    path: str | None, inputs: list[str | None]
) -> contextlib.AbstractContextManager[TextIO]:
    """The other processes get their standard output, which leads nowhere."""
    return output.destination(path if hosts.is_first() else None, inputs)
