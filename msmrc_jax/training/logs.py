"""What a run records as it goes: `metrics.jsonl`, TensorBoard events and a profile."""

import contextlib
import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from msmrc_jax import atomic, storage
from msmrc_jax.devices import hosts

_METRICS, _BOARD = "metrics.jsonl", "tensorboard"
_UPLOAD_SECONDS = 30


class Logs:
    """Only the first process writes. An object can't grow, so remote logs are local copies."""

    def __init__(self, workdir: Path, step: int, evaluated: bool) -> None:
        """Drops what an interrupted run logged after its checkpoint at `step`."""
        self._workdir, self._folder, self._writes = workdir, workdir, hosts.is_first()
        self._stack, self._tracing = contextlib.ExitStack(), False
        self._uploaded: dict[Path, int] = {}
        self._upload_time = time.monotonic()
        if not self._writes:
            return
        from tensorboardX import SummaryWriter  # Slow to import, and reading logs needs none.

        if storage.is_remote(workdir):
            self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
            self._stack.callback(self._upload)
        atomic.write_text(self._folder / _METRICS, _lines_until(workdir, step, evaluated))
        self._file = self._stack.enter_context((self._folder / _METRICS).open("a"))
        self._board = SummaryWriter(str(self._folder / _BOARD), purge_step=step + 1)
        self._stack.callback(self._board.close)

    def write(self, step: int, split: str, values: Mapping[str, float]) -> None:
        if not self._writes:
            return
        print(json.dumps({"step": step, "split": split, **values}), file=self._file, flush=True)
        for name, value in values.items():
            self._board.add_scalar(f"{split}/{name}", value, step)
        if time.monotonic() - self._upload_time > _UPLOAD_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._writes:
            self._board.flush()
            self._upload()

    def profile(self, on: bool) -> None:
        """Starts or stops a trace, which TensorBoard finds beside the events."""
        if self._writes and on != self._tracing:
            self._tracing = on
            if on:
                jax.profiler.start_trace(self._folder / _BOARD)
            else:
                jax.profiler.stop_trace()

    def close(self) -> None:
        with self._stack:
            self.profile(False)

    def _upload(self) -> None:
        self._upload_time = time.monotonic()
        for path in self._folder.rglob("*") if storage.is_remote(self._workdir) else ():
            if path.is_file() and self._uploaded.get(path) != (size := path.stat().st_size):
                storage.copy_file(path, self._workdir / path.relative_to(self._folder).as_posix())
                self._uploaded[path] = size


def read_log(workdir: Path) -> list[dict[str, Any]]:
    path, records = workdir / _METRICS, []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):  # A kill can cut the last line short.
            records.append(json.loads(line))
    return records


def _lines_until(workdir: Path, step: int, evaluated: bool) -> str:
    kept = [r for r in read_log(workdir) if (r["step"], r["split"] == "dev") <= (step, evaluated)]
    return "".join(json.dumps(record) + "\n" for record in kept)
