"""Where a run's log goes: `metrics.jsonl`, TensorBoard, and Weights & Biases or MLflow."""

import contextlib
import json
import logging
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from msmrc_jax import atomic, storage
from msmrc_jax.config.loading import flatten
from msmrc_jax.devices import hosts

logger = logging.getLogger(__name__)

# One line of `metrics.jsonl`: "step", "split" ("train" or "dev"), and a number for each figure.
LogLine = dict[str, Any]
Callback = Callable[[LogLine], object]

_METRICS_FILE = "metrics.jsonl"
_TENSORBOARD_FOLDER = "tensorboard"
_SECONDS_BETWEEN_UPLOADS = 30

# A callback for each line, and one for the end, which takes whether training finished.
_Client = tuple[Callback, Callable[[bool], object]]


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
        if not self._is_writer:
            return
        from tensorboardX import SummaryWriter  # Slow to import, and reading logs needs none.

        if storage.is_remote(workdir):
            self._local_folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
            self._resources.callback(self._upload)
        kept = [line for line in read_log(workdir) if line["step"] <= step]
        if not is_evaluated:
            kept = [line for line in kept if (line["step"], line["split"]) != (step, "dev")]
        path = self._local_folder / _METRICS_FILE
        atomic.write_text(path, "".join(json.dumps(line) + "\n" for line in kept))
        self._metrics = self._resources.enter_context(path.open("a"))
        events_folder = str(self._local_folder / _TENSORBOARD_FOLDER)
        self._tensorboard = SummaryWriter(events_folder, purge_step=step + 1)
        self._resources.callback(self._tensorboard.close)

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


def _wandb(run_id: str, name: str, config: dict[str, Any]) -> _Client:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_PROJECT", "msmrc_jax")
    import wandb

    private = {"x_disable_meta": True, "x_disable_stats": True, "x_disable_machine_info": True}
    run = wandb.init(
        id=run_id,
        name=os.environ.get("WANDB_NAME", name),
        config=config,
        resume="allow",
        allow_val_change=True,
        settings={"console": "off", **private},
    )
    # Its own step can't go back, and ours does when a run resumes from a checkpoint.
    run.define_metric("*", step_metric="step")
    return (
        lambda line: run.log({"step": line["step"], **named_figures(line)}),
        lambda is_finished: run.finish(exit_code=0 if is_finished else 1),
    )


def _mlflow(run_id: str, name: str, config: dict[str, Any]) -> _Client:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow

    # MLflow chooses its own ids, so ours is a tag.
    query = f"tags.msmrc_run_id = '{run_id}'"
    if earlier := mlflow.search_runs(filter_string=query, output_format="list"):
        known = mlflow.start_run(run_id=earlier[0].info.run_id).data.params
        # A parameter can't be rewritten, so a setting that changed on resuming becomes a tag.
        mlflow.set_tags({key: config[key] for key in config if known.get(key) != str(config[key])})
    else:
        mlflow.start_run(run_name=name, tags={"msmrc_run_id": run_id})
        mlflow.log_params(config)
    return (
        lambda line: mlflow.log_metrics(named_figures(line), line["step"], synchronous=False),
        lambda is_finished: mlflow.end_run("FINISHED" if is_finished else "KILLED"),
    )


TRACKERS = {"wandb": _wandb, "mlflow": _mlflow}


@contextlib.contextmanager
def tracking(workdir: Path, config: ConfigDict) -> Iterator[Callback]:
    """Yields a callback that sends a line to each of `train.trackers`, from the first process."""
    # Kept in the run's folder, so that a resumed run continues the same tracked run.
    id_file = workdir / "tracker_id.txt"
    clients = {}
    for name in set(config.train.trackers if hosts.is_first() else ()):
        with _warning_on_failure(name):
            if not id_file.exists():
                atomic.write_text(id_file, uuid.uuid4().hex + "\n")
            run_id = id_file.read_text().strip()
            clients[name] = TRACKERS[name](run_id, workdir.name, flatten(config))

    def send(line: LogLine) -> None:
        for name, (log, _) in clients.items():
            with _warning_on_failure(name):
                log(line)

    is_finished = False
    try:
        yield send
        is_finished = True
    finally:
        for name, (_, end) in clients.items():
            with _warning_on_failure(name):
                end(is_finished)


@contextlib.contextmanager
def _warning_on_failure(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"install the {name} extra" if isinstance(error, ImportError) else error
        logger.warning("%s failed, which does not stop training: %s", name, cause)
