"""The program that passes a run's log to one experiment tracker. `trackers.py` starts it.

It takes the tracker's name as its argument, and reads JSON Lines from standard input: the run's
description, then log lines, then "finished" if training reached its end.
"""

import json
import os
import sys
from typing import Any, Protocol

_MLFLOW_ID_TAG = "msmrc_run_id"


class Client(Protocol):
    """One tracked run. The same `run_id` again continues it."""

    def __init__(self, run_id: str, name: str, config: dict[str, Any]) -> None: ...

    def log(self, step: int, values: dict[str, float]) -> None: ...

    def close(self, finished: bool) -> None: ...


class WandbClient:
    def __init__(self, run_id: str, name: str, config: dict[str, Any]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_PROJECT", "msmrc_jax")
        import wandb

        self._run = wandb.init(
            id=run_id,
            name=os.environ.get("WANDB_NAME", name),
            config=config,
            resume="allow",
            allow_val_change=True,
            # These would describe this process, and not the one that trains.
            settings=wandb.Settings(
                console="off",
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
            ),
        )
        # Its own step can't go back, and ours does when a run resumes from a checkpoint.
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, values: dict[str, float]) -> None:
        self._run.log({"step": step, **values})

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=0 if finished else 1)


class MlflowClient:
    def __init__(self, run_id: str, name: str, config: dict[str, Any]) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow

        self._mlflow = mlflow
        # MLflow chooses its own ids, so ours is a tag.
        earlier = mlflow.search_runs(
            filter_string=f"tags.{_MLFLOW_ID_TAG} = '{run_id}'", output_format="list"
        )
        if earlier:
            run = mlflow.start_run(run_id=earlier[0].info.run_id)
        else:
            run = mlflow.start_run(run_name=name, tags={_MLFLOW_ID_TAG: run_id})
        # A parameter can't be rewritten, so a setting that changed on resuming becomes a tag.
        known = run.data.params
        mlflow.log_params({key: value for key, value in config.items() if key not in known})
        mlflow.set_tags(
            {key: config[key] for key in known.keys() & config if known[key] != str(config[key])}
        )

    def log(self, step: int, values: dict[str, float]) -> None:
        self._mlflow.log_metrics(values, step=step)

    def close(self, finished: bool) -> None:
        self._mlflow.end_run("FINISHED" if finished else "KILLED")


CLIENTS: dict[str, type[Client]] = {"wandb": WandbClient, "mlflow": MlflowClient}


def _forward(tracker: str) -> None:
    client = CLIENTS[tracker](**json.loads(sys.stdin.readline()))
    finished = False
    has_warned = False
    for line in map(json.loads, sys.stdin):
        if line == "finished":
            finished = True
            break
        step = line.pop("step")
        split = line.pop("split")
        try:
            client.log(step, {f"{split}/{name}": value for name, value in line.items()})
        except Exception as error:  # The server may be back for the next line.
            if not has_warned:
                print(f"warning: {tracker} missed step {step}: {error}", file=sys.stderr)
            has_warned = True
    client.close(finished)


def main(tracker: str) -> None:
    try:
        _forward(tracker)
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == tracker
        cause = f"it is not installed; install the {tracker} extra" if is_missing else error
        sys.exit(f"warning: {tracker} failed, which does not stop training: {cause}")


if __name__ == "__main__":
    main(sys.argv[1])
