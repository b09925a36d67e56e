"""Training checkpoints. The only module that knows Orbax."""

import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from msmrc_jax.errors import InputError
from msmrc_jax.tasks.base import Params

_FOLDER = "checkpoints"
# Orbax warns of these in ordinary use: opening a run, or saving between evaluations.
_ROUTINE = ("read_only=True", "is read only", "Metadata file does not exist", "`tracked_metric`")
logging.getLogger("absl").addFilter(
    lambda record: not any(phrase in str(record.msg) for phrase in _ROUTINE)
)


def _selection_score(metrics: dict[str, float]) -> float:
    return metrics["score"]


class Checkpoints:
    """Saves in the background, and keeps the latest few and the one with the best score."""

    def __init__(self, workdir: Path, keep: int) -> None:
        best = policies.BestN(
            get_metric_fn=_selection_score, n=1, keep_checkpoints_without_metrics=False
        )
        options = ocp.CheckpointManagerOptions(
            best_fn=_selection_score,
            cleanup_tmp_directories=True,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(keep), best]),
        )
        self._manager = ocp.CheckpointManager(workdir.resolve() / _FOLDER, options=options)

    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, state: dict[str, Any], score: float | None) -> None:
        """Each entry of `state` is stored apart, so that a reader need not load the optimiser."""
        items = {name: ocp.args.StandardSave(tree) for name, tree in state.items()}
        metrics = None if score is None else {"score": score}
        self._manager.save(step, args=ocp.args.Composite(**items), metrics=metrics, force=True)

    def restore(self, step: int, target: dict[str, Any]) -> dict[str, Any]:
        """`target` gives shapes and shardings, which need not be those that were saved."""
        items = {name: ocp.args.StandardRestore(tree) for name, tree in target.items()}
        return dict(self._manager.restore(step, args=ocp.args.Composite(**items)))

    def close(self) -> None:
        self._manager.close()


def read_params(workdir: Path, step: int | None) -> tuple[Params, int]:
    """A run's parameters on the host: at `step`, or else its best, or else its latest."""
    folder = workdir.resolve() / _FOLDER
    steps: list[int] = []
    if folder.is_dir():
        options = ocp.CheckpointManagerOptions(
            read_only=True, create=False, best_fn=_selection_score
        )
        with ocp.CheckpointManager(folder, options=options) as manager:
            steps, best = sorted(manager.all_steps()), manager.best_step()
    if not steps:
        raise InputError(f"{workdir} has no checkpoint yet; wait for one, or resume its training")
    if step is None:
        step = steps[-1] if best is None else best
    if step not in steps:
        raise InputError(f"{workdir} has no checkpoint at step {step}; it has {steps}")
    path = folder / str(step) / "params"
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            tree = checkpointer.metadata(path).item_metadata.tree
            on_host = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
            return checkpointer.restore(path, restore_args=on_host), step
    except Exception as error:  # TensorStore reports damage with several unrelated classes.
        raise InputError(
            f"{path} can't be read ({str(error)[:200]}); choose another of the steps {steps}"
        ) from error
