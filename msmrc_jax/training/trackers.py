"""Experiment trackers, such as Weights & Biases and MLflow.

Each client runs in a process of its own. So it can crash or hang, even in an exit handler, and
training neither waits nor stops.
"""

import contextlib
import json
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax import atomic
from msmrc_jax.config import flatten
from msmrc_jax.devices import hosts
from msmrc_jax.training import tracker_process
from msmrc_jax.training.logs import Callback

logger = logging.getLogger(__name__)

_ID_FILE = "tracker_id.txt"
# How long the trackers may take to send what is left. A stopped run may be killed soon.
_SECONDS_AFTER_FINISHING = 60
_SECONDS_AFTER_STOPPING = 10


@contextlib.contextmanager
def tracking(workdir: Path, config: ConfigDict) -> Iterator[Callback]:
    """Yields a callback that sends a line to each of `train.trackers`, from the first process."""
    trackers = _start(workdir, config) if config.train.trackers and hosts.is_first() else []

    def send(message: Any) -> None:
        for tracker in trackers:
            tracker.send(message)

    patience = _SECONDS_AFTER_STOPPING
    try:
        yield send
        send("finished")
        patience = _SECONDS_AFTER_FINISHING
    finally:
        deadline = time.monotonic() + patience
        for tracker in trackers:
            tracker.end_input()
        for tracker in trackers:
            tracker.wait_until(deadline)


class _Tracker:
    """One tracker's process, and the thread that feeds it, since a full pipe blocks its writer."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._unsent: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._process = subprocess.Popen(
            # -P keeps this folder's modules from hiding a library's.
            [sys.executable, "-P", tracker_process.__file__, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
            # A signal to the training job must leave it time to send the last lines.
            start_new_session=True,
        )
        threading.Thread(target=self._feed, daemon=True).start()

    def send(self, message: Any) -> None:
        if self._process.poll() is None:
            self._unsent.put(json.dumps(message))

    def end_input(self) -> None:
        self._unsent.put(None)

    def wait_until(self, deadline: float) -> None:
        """Lets the process end by itself until `deadline`, and then kills it and its children."""
        try:
            self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            logger.warning("%s did not answer in time, and may lack the last lines.", self._name)
        else:
            if self._process.returncode < 0:  # It reports any other failure itself.
                logger.warning("%s crashed, and may lack some lines.", self._name)

    def _feed(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            for line in iter(self._unsent.get, None):
                print(line, file=pipe, flush=True)


def _start(workdir: Path, config: ConfigDict) -> list[_Tracker]:
    description = {"run_id": _run_id(workdir), "name": workdir.name, "config": flatten(config)}
    trackers = []
    for name in dict.fromkeys(config.train.trackers):
        try:
            tracker = _Tracker(name)
        except OSError as error:
            logger.warning("%s could not be started, which does not stop training: %s", name, error)
        else:
            tracker.send(description)
            trackers.append(tracker)
    return trackers


def _run_id(workdir: Path) -> str:
    """Kept in the run's folder, so that a resumed run continues the same tracked run."""
    path = workdir / _ID_FILE
    if not path.exists():
        atomic.write_text(path, uuid.uuid4().hex + "\n")
    return path.read_text().strip()
