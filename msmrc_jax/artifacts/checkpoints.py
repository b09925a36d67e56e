"""Saving a run's checkpoints in the background, resuming from them, and removing old ones."""

import concurrent.futures
import contextlib
import logging
import time
import types
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree
from orbax.checkpoint import checkpoint_managers as policies

from msmrc_jax import errors, storage
from msmrc_jax.artifacts import checkpoint_items, orbax_noise
from msmrc_jax.artifacts.checkpoint_folder import CheckpointFolder
from msmrc_jax.artifacts.checkpoint_items import State
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InfrastructureError, InputError

logger = logging.getLogger(__name__)


class Checkpoints:
    """The checkpoints of a run in training. Every process makes the same calls.

    It keeps the latest `keep`, the one with the best score, and each multiple of `keep_every`.
    Orbax's CheckpointManager is not used, since it must be given a step's score before the save.
    """

    def __init__(self, workdir: Path, keep: int, keep_every: int = 0) -> None:
        orbax_noise.silence()
        self._folder = CheckpointFolder(workdir)
        self._retention = _retention_policy(keep, keep_every)
        self._checkpointer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())
        self._background = concurrent.futures.ThreadPoolExecutor(1)
        self._running_save: concurrent.futures.Future[None] | None = None
        hosts.on_first(self._folder.remove_unfinished)
        with hosts.failing_together():
            self.scores = self._folder.read_scores()

    def restore_latest(self, abstract_state: State) -> tuple[int, State | None]:
        """Returns the newest whole checkpoint's step and state, or `(0, None)` for a new run.

        `abstract_state` gives shapes and shardings, which need not be those that were saved.
        """
        damage_by_step: dict[int, str] = {}
        for step in reversed(hosts.on_first(self._folder.saved_steps)):
            try:
                state = checkpoint_items.restore(self._folder.step_path(step), abstract_state)
            except InputError as error:
                damage_by_step[step] = str(error)
            else:
                self._go_back_to(step, damage_by_step)
                return step, state
        if damage_by_step:
            raise InputError(
                f"{damage_by_step[max(damage_by_step)]}, and no earlier checkpoint is whole;"
                " restore one from a copy, or train in a new folder"
            )
        self._go_back_to(0, {})
        return 0, None

    def save(self, step: int, state: State) -> None:
        """Copies `state` off the devices, and leaves the writing to the background."""
        self.wait()
        arguments = checkpoint_items.save_arguments(state)
        with self._explaining_failure(step):
            self._checkpointer.save(self._folder.step_path(step), args=arguments)
        self._running_save = self._background.submit(self._finish_save, step)

    def record_score(self, step: int, score: float) -> None:
        """Higher is better."""
        self._set_scores(self.scores | {step: score})

    def check(self) -> None:
        """Raises if the save in the background has failed. Does not wait for it."""
        if self._running_save and self._running_save.done():
            self.wait()

    def wait(self) -> None:
        """Waits for the save in the background, and raises if it failed."""
        running_save = self._running_save
        self._running_save = None
        if running_save:
            running_save.result()

    def close(self) -> None:
        """Waits for the last save, and removes the checkpoints that it has outdated."""
        try:
            self.wait()
            self._remove_old()
        finally:
            self._background.shutdown()
            # This can only repeat the error of a failed save, and would hide our message.
            with contextlib.suppress(Exception):
                self._checkpointer.close()

    def _go_back_to(self, step: int, damage_by_step: Mapping[int, str]) -> None:
        """Sets aside the damaged checkpoints after `step`, and forgets the scores after it."""

        def set_aside() -> None:
            for damaged_step, damage in damage_by_step.items():
                name = self._folder.set_aside(damaged_step)
                logger.warning(
                    "%s. Going back to step %d, and keeping it as %s.", damage, step, name
                )

        hosts.on_first(set_aside)
        self._set_scores({saved: score for saved, score in self.scores.items() if saved <= step})

    def _set_scores(self, scores: dict[int, float]) -> None:
        # Replaced, and never changed in place, since the background thread reads it.
        self.scores = scores
        if hosts.is_first():
            self._folder.write_scores(scores)

    def _finish_save(self, step: int) -> None:
        with self._explaining_failure(step):
            self._checkpointer.wait_until_finished()
        self._remove_old()

    def _remove_old(self) -> None:
        if not hosts.is_first():
            return
        steps = self._folder.saved_steps()
        saved = [types.SimpleNamespace(step=step, metrics=self.scores.get(step)) for step in steps]
        kept = self._retention.should_preserve(saved, context=policies.PreservationContext())
        for step, is_kept in zip(steps, kept, strict=True):
            if not is_kept:
                storage.remove_folder(self._folder.step_path(step))

    @contextlib.contextmanager
    def _explaining_failure(self, step: int) -> Iterator[None]:
        """Tells a lost host or a passing fault, which a restart mends, from a full disk."""
        try:
            yield
        except Exception as error:  # TensorStore reports a full disk as a ValueError.
            failure = (
                f"step {step} could not be saved in {self._folder.path} ({errors.summary(error)})."
                " Earlier checkpoints are whole"
            )
            if errors.is_infrastructure_fault(error):
                raise InfrastructureError(f"{failure}: run the same command again") from error
            if isinstance(error, jax.errors.JaxRuntimeError | MemoryError):
                raise
            if hosts.is_first():
                self._free_failed_save()
            raise InputError(
                f"{failure}: free some space, and run the same command again"
            ) from error

    def _free_failed_save(self) -> None:
        # Several passes, since Orbax's other threads write on for a moment after one has failed.
        for _ in range(3):
            time.sleep(0.1)
            with contextlib.suppress(OSError):
                self._folder.remove_unfinished()


def saved_steps(workdir: Path) -> list[int]:
    """The steps of a run whose save was completed, in order."""
    return CheckpointFolder(workdir).saved_steps()


def read_params(workdir: Path, step: int | None) -> tuple[PyTree, int]:
    """Returns a run's parameters as NumPy arrays, and their step.

    That is `step` if it is given, or else the best whole checkpoint, or else the latest.
    """
    orbax_noise.silence()
    folder = CheckpointFolder(workdir)
    steps = folder.saved_steps()
    if not steps:
        raise InputError(f"{workdir} has no checkpoint yet; wait for one, or resume its training")
    if step is not None and step not in steps:
        raise InputError(f"{workdir} has no checkpoint at step {step}; it has {steps}")

    *candidates, last_resort = folder.steps_from_best() if step is None else [step]
    for candidate in candidates:
        try:
            return checkpoint_items.read_params(folder.step_path(candidate)), candidate
        except InputError as error:
            logger.warning("%s. Opening the next best checkpoint.", error)
    return checkpoint_items.read_params(folder.step_path(last_resort)), last_resort


def _retention_policy(keep: int, keep_every: int) -> policies.PreservationPolicy:
    rules = [
        policies.LatestN(keep),
        policies.BestN(get_metric_fn=float, n=1, keep_checkpoints_without_metrics=False),
    ]
    if keep_every:
        rules.append(policies.EveryNSteps(keep_every))
    return policies.AnyPreservationPolicy(rules)
