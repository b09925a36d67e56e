"""`msmrc serve`: answers over HTTP."""

import argparse
import logging
import os

from msmrc_jax.cli import answering
from msmrc_jax.errors import InputError
from msmrc_jax.formats.names import check_columns, parse_columns
from msmrc_jax.serving.batcher import Batcher
from msmrc_jax.serving.records import CallSettings

logger = logging.getLogger(__name__)

_KEY_VARIABLE = "MSMRC_API_KEY"


def run(arguments: argparse.Namespace) -> None:
    try:
        from msmrc_jax.serving import app, metrics, server
    except ModuleNotFoundError as error:
        raise InputError(
            f'serving needs {error.name}. In a clone of this project, run: pip install ".[serve]"'
        ) from error

    options = app.Options(
        max_body_bytes=arguments.max_body_bytes,
        api_key=_api_key(),
        columns=check_columns(parse_columns(arguments.column)),
        defaults=CallSettings(abstain=not arguments.no_abstain),
    )
    # A port that is taken is refused before the long part.
    with server.listen(arguments.host, arguments.port) as listener:
        if not options.api_key and not server.is_loopback(listener):
            logger.warning("Anyone who can reach this port may use it; set %s.", _KEY_VARIABLE)
        reader = answering.open_reader(arguments, data=None)
        with reader:
            figures = metrics.Metrics()
            on_batch = figures.batch_questions.observe
            batcher = Batcher(reader, arguments.max_batch, arguments.max_queue, on_batch)
            service = server.Server(app.create_app(batcher, figures, options), batcher)
            service.stop_on_signals()
            logger.info("Listening on %s, and warming up.", server.url_of(listener))
            service.run(listener)


def _api_key() -> str:
    """A variable that is set but blank is more likely a lost secret than a wish for no key."""
    key = os.environ.get(_KEY_VARIABLE)
    if key is not None and not key.strip():
        raise InputError(f"{_KEY_VARIABLE} is blank; give it the key, or unset it to need none")
    return (key or "").strip()
