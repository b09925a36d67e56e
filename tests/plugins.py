"""Keeps one test's plugins from the next."""

import contextlib
import sys
from unittest import mock

from msmrc_jax.tasks.losses import EXTRA_LOSSES
from msmrc_jax.tasks.registry import TASKS
from msmrc_jax.tasks.spans.composers import COMPOSERS


@contextlib.contextmanager
def forgetting_plugins():
    """Whatever is registered or imported from a plugin's folder inside is forgotten afterwards."""
    with contextlib.ExitStack() as stack:
        for registry in (TASKS, COMPOSERS, EXTRA_LOSSES):
            stack.enter_context(mock.patch.dict(registry))
            stack.enter_context(mock.patch.dict(registry._sources))
        stack.enter_context(mock.patch.object(sys, "path", list(sys.path)))
        yield
