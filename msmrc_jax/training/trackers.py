"""Sends a run's log to Weights & Biases or MLflow. A tracker that fails never stops training."""

import contextlib
import logging
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax import atomic
from msmrc_jax.config.loading import flatten
from msmrc_jax.devices import hosts
from msmrc_jax.training.logs import Callback, LogLine, named_figures

logger = logging.getLogger(__name__)

# A callback for each line, and one for the end, which takes whether training finished.
_Client = tuple[Callback, Callable[[bool], object]]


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


CLIENTS = {"wandb": _wandb, "mlflow": _mlflow}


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
            clients[name] = CLIENTS[name](run_id, workdir.name, flatten(config))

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
