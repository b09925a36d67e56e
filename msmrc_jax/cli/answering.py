"""What `answer` and `evaluate` share: a reader on every device, and one process that writes."""

import argparse
import contextlib
from typing import TextIO

import jax

from msmrc_jax.artifacts.stored import StoredModel, open_model
from msmrc_jax.cli import destinations, flags
from msmrc_jax.config import Trait, settings_with
from msmrc_jax.dataset.reading import fingerprint
from msmrc_jax.devices import hosts, sharding
from msmrc_jax.devices.report import log_devices
from msmrc_jax.errors import InputError
from msmrc_jax.inference.reader import Reader


def open_reader(arguments: argparse.Namespace, data: str | None) -> tuple[Reader, StoredModel]:
    """`data` is the file to answer. Without one there is one question, which needs one device."""
    settings = flags.reader_settings(arguments)
    log_devices()
    model = open_model(arguments.model, arguments.step, arguments.revision)
    if data and jax.process_count() > 1:
        if data == "-":
            raise InputError("several processes can't share standard input; name a file")
        work = {"the data": fingerprint(data), "the step": model.step, "the commit": model.commit}
        per_host = settings_with(Trait.PER_HOST)
        hosts.require_same(work | {name: settings[name] for name in settings.keys() - per_host})
    mesh = sharding.data_parallel_mesh() if data else None
    return Reader(model, settings, mesh), model


def opened_by_first(
    name: str | None, arguments: argparse.Namespace
) -> contextlib.AbstractContextManager[TextIO]:
    """Opens an output in the first process. The others get their muted standard output."""
    return destinations.opened(name if hosts.is_first() else None, arguments)
