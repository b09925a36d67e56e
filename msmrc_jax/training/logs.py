"""What a run records in its folder: `metrics.jsonl`, TensorBoard events and a profile."""

import contextlib
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from msmrc_jax import atomic, storage
from msmrc_jax.devices import hosts

# One line of `metrics.jsonl`: "step", "split" ("train" or "dev"), and a number for each figure.
LogLine = dict[str, Any]
Callback = Callable[[LogLine], object]

_METRICS_FILE = "metrics.jsonl"
_TENSORBOARD_FOLDER = "tensorboard"
_SECONDS_BETWEEN_UPLOADS = 30


class Logs:
    """Writes a run's logs. Every process makes the same calls, and only the first one writes.

    A file in an object store can't be appended to. So a remote run's logs are written in a local
    folder, and uploaded from time to time.
    """

    def __init__(self, workdir: Path, step: int, is_evaluated: bool) -> None:
        """Continues from the checkpoint at `step`, and drops what was logged after it.

        That step's own evaluation is dropped too, unless `is_evaluated`.
        """
        self._workdir = workdir
        self._local_folder = workdir
        self._is_writer = hosts.is_first()
        self._is_profiling = False
        self._uploaded_sizes: dict[Path, int] = {}
        self._last_upload_time = time.monotonic()
        self._resources = contextlib.ExitStack()
        if self._is_writer:
            self._open(step, is_evaluated)

    def write(self, line: LogLine) -> None:
        if not self._is_writer:
            return
        print(json.dumps(line), file=self._metrics, flush=True)
        for name, value in named_figures(line).items():
            self._tensorboard.add_scalar(name, value, line["step"])
        if time.monotonic() - self._last_upload_time > _SECONDS_BETWEEN_UPLOADS:
            self.flush()

    def flush(self) -> None:
        if self._is_writer:
            self._tensorboard.flush()
            self._upload()

    def profile(self, on: bool) -> None:
        """Starts or stops a trace, which TensorBoard finds beside the events."""
        if not self._is_writer or on == self._is_profiling:
            return
        self._is_profiling = on
        if on:
            jax.profiler.start_trace(self._local_folder / _TENSORBOARD_FOLDER)
        else:
            jax.profiler.stop_trace()

    def close(self) -> None:
        with self._resources:
            self.profile(False)

    def _open(self, step: int, is_evaluated: bool) -> None:
        from tensorboardX import SummaryWriter  # Slow to import, and reading logs needs none.

        if storage.is_remote(self._workdir):
            self._local_folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
            self._resources.callback(self._upload)
        kept = [line for line in read_log(self._workdir) if _is_kept(line, step, is_evaluated)]
        path = self._local_folder / _METRICS_FILE
        atomic.write_text(path, "".join(json.dumps(line) + "\n" for line in kept))
        self._metrics = self._resources.enter_context(path.open("a"))
        events_folder = str(self._local_folder / _TENSORBOARD_FOLDER)
        self._tensorboard = SummaryWriter(events_folder, purge_step=step + 1)
        self._resources.callback(self._tensorboard.close)

    def _upload(self) -> None:
        """Copies the files that have grown to a remote run's folder."""
        self._last_upload_time = time.monotonic()
        if not storage.is_remote(self._workdir):
            return
        for path in filter(Path.is_file, self._local_folder.rglob("*")):
            size = path.stat().st_size
            if self._uploaded_sizes.get(path) != size:
                name = path.relative_to(self._local_folder).as_posix()
                storage.copy_file(path, self._workdir / name)
                self._uploaded_sizes[path] = size


def named_figures(line: LogLine) -> dict[str, float]:
    """A line's figures, under names such as "train/loss"."""
    return {f"{line['split']}/{name}": line[name] for name in line if name not in ("step", "split")}


def read_log(workdir: Path) -> list[LogLine]:
    """Every whole line of a run's `metrics.jsonl`."""
    path = workdir / _METRICS_FILE
    if not path.exists():
        return []
    lines = []
    for text in path.read_bytes().splitlines():
        with contextlib.suppress(ValueError):  # A kill can cut the last line short.
            lines.append(json.loads(text))
    return lines


def _is_kept(line: LogLine, step: int, is_evaluated: bool) -> bool:
    if line["step"] == step and line["split"] == "dev":
        return is_evaluated
    return line["step"] <= step
