"""A run's `checkpoints/` folder: saving in the background, resuming, and removing old steps.

`STEP/` holds an Orbax item for each part of the train state, so that the parameters can be read
alone, and their checksums. `scores.json` holds each step's dev score, so that a save never waits
for an evaluation. Orbax's CheckpointManager is not used, since it prunes only when it saves.
"""

import concurrent.futures
import contextlib
import functools
import json
import logging
import math
import sys
import time
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import Array, PyTree, UInt32

from msmrc_jax import atomic, errors, locks, storage
from msmrc_jax.artifacts.damage import reporting_damage
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InfrastructureError, InputError

logger = logging.getLogger(__name__)

# The parts of the train state, by name: "params" and "optimizer".
State = dict[str, PyTree]

_SCORES = "scores.json"


class Checkpoints:
    """The checkpoints of a run in training. Every process makes the same calls.

    It keeps the latest `keep`, the one with the best score, and each multiple of `keep_every`.
    """

    def __init__(self, workdir: Path, keep: int, keep_every: int = 0) -> None:
        silence_repeated_errors()
        self._workdir = workdir
        self._folder = _folder(workdir)
        self._keep = keep
        self._keep_every = keep_every
        self._checkpointer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())
        self._background = concurrent.futures.ThreadPoolExecutor(1)
        self._running_save: concurrent.futures.Future[None] | None = None
        hosts.on_first(self._remove_unfinished)
        with hosts.failing_together():
            self.scores = _read_scores(workdir)

    def restore_latest(self, abstract_state: State) -> tuple[int, State | None]:
        """Returns the newest whole checkpoint's step and state, or `(0, None)` for a new run.

        `abstract_state` gives shapes and shardings, which need not be those that were saved.
        """
        step, state = 0, None
        damage_by_step: dict[int, InputError] = {}
        for candidate in reversed(hosts.on_first(lambda: saved_steps(self._workdir))):
            try:
                state = _restore(self._folder / str(candidate), abstract_state)
                step = candidate
                break
            except InputError as error:
                damage_by_step[candidate] = error
        if damage_by_step and state is None:
            raise InputError(
                f"{damage_by_step[max(damage_by_step)]}, and no earlier checkpoint is whole;"
                " restore one from a copy, or train in a new folder"
            )
        hosts.on_first(lambda: self._set_aside(damage_by_step, step))
        self._set_scores({saved: score for saved, score in self.scores.items() if saved <= step})
        return step, state

    def save(self, step: int, state: State) -> None:
        """Copies `state` off the devices, and leaves the writing to the background."""
        self.wait()
        locks.confirm(self._workdir)
        items = {name: ocp.args.StandardSave(tree) for name, tree in state.items()}
        checksums = ocp.args.JsonSave(jax.tree.map(int, _checksums(state)))
        arguments = ocp.args.Composite(**items, checksums=checksums)
        with self._explaining_failure(step):
            self._checkpointer.save(self._folder / str(step), args=arguments)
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
        if running_save := self._running_save:
            self._running_save = None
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

    def _set_aside(self, damage_by_step: dict[int, InputError], whole_step: int) -> None:
        """Renames damaged checkpoints, which someone may yet recover."""
        for step, damage in damage_by_step.items():
            name = f"damaged-{step}-{uuid.uuid4().hex[:4]}"
            (self._folder / str(step)).rename(self._folder / name)
            logger.warning("%s. Going back to step %d; it is kept as %s.", damage, whole_step, name)

    def _set_scores(self, scores: dict[int, float]) -> None:
        # Replaced, and never changed in place, since the background thread reads it.
        self.scores = scores
        if hosts.is_first():
            locks.confirm(self._workdir)
            atomic.write_json(self._folder / _SCORES, scores)

    def _finish_save(self, step: int) -> None:
        with self._explaining_failure(step):
            self._checkpointer.wait_until_finished()
        self._remove_old()

    def _remove_old(self) -> None:
        if hosts.is_first():
            locks.confirm(self._workdir)
            steps = saved_steps(self._workdir)
            best = _best_first(steps, self.scores)[:1]
            for step in steps[: -self._keep]:
                if step not in best and not (self._keep_every and step % self._keep_every == 0):
                    storage.remove_folder(self._folder / str(step))

    def _remove_unfinished(self) -> None:
        for path in storage.children(self._folder):
            if path.name[0].isdigit() and path.is_dir() and not _is_finished(path):
                storage.remove_folder(path)

    @contextlib.contextmanager
    def _explaining_failure(self, step: int) -> Iterator[None]:
        """Tells a lost host or a passing fault, which a restart mends, from a full disk."""
        try:
            yield
        except Exception as error:  # TensorStore reports a full disk as a ValueError.
            failure = (
                f"step {step} could not be saved in {self._folder} ({errors.summary(error)})."
                " Earlier checkpoints are whole"
            )
            if errors.is_infrastructure_fault(error):
                raise InfrastructureError(f"{failure}: run the same command again") from error
            if errors.device_fault(error) or isinstance(error, MemoryError):
                raise
            if hosts.is_first():
                for _ in range(3):  # Orbax's other threads write on after one has failed.
                    time.sleep(0.1)
                    with contextlib.suppress(OSError):
                        self._remove_unfinished()
            raise InputError(f"{failure}: free some space, and run it again") from error


def read_params(workdir: Path, step: int | None) -> tuple[PyTree, int]:
    """The parameters of `step`, or else of the best whole checkpoint, and the step that it was."""
    silence_repeated_errors()
    steps = saved_steps(workdir)
    if not steps:
        raise InputError(f"{workdir} has no checkpoint yet; wait for one, or resume its training")
    if step is not None and step not in steps:
        raise InputError(f"{workdir} has no checkpoint at step {step}; it has {steps}")
    *preferred, last_resort = _best_first(steps, _read_scores(workdir)) if step is None else [step]
    for candidate in preferred:
        try:
            return _read_params_at(workdir, candidate), candidate
        except InputError as error:
            logger.warning("%s. Opening the next best checkpoint.", error)
    return _read_params_at(workdir, last_resort), last_resort


def saved_steps(workdir: Path) -> list[int]:
    """The steps of a run whose save was completed, in order."""
    paths = storage.children(_folder(workdir))
    return sorted(int(path.name) for path in paths if _is_finished(path))


def best_step(workdir: Path) -> int:
    """The saved step with the best score, whether or not its checkpoint is whole."""
    return _best_first(saved_steps(workdir), _read_scores(workdir))[0]


@functools.cache
def silence_repeated_errors() -> None:
    """Each array that is on its way when one fails repeats the error, which we raise once."""
    earlier_hook = sys.unraisablehook

    def is_shown(record: logging.LogRecord) -> bool:
        places = record.pathname + logging.Formatter().format(record)
        return record.levelno < logging.ERROR or "orbax" not in places

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        is_abandoned = "orbax" in str(getattr(unraisable.object, "cr_code", ""))
        # TensorStore reports this for each array that ends after Orbax has closed its event loop.
        if not is_abandoned and str(unraisable.exc_value) != "Event loop is closed":
            earlier_hook(unraisable)

    logging.getLogger("absl").addFilter(is_shown)
    logging.getLogger("asyncio").addFilter(is_shown)
    warnings.filterwarnings("ignore", "coroutine '.*serialize.*' was never awaited")
    sys.unraisablehook = hook


def _folder(workdir: Path) -> Path:
    return storage.resolved(workdir) / "checkpoints"


def _is_finished(path: Path) -> bool:
    """Locally, Orbax renames a checkpoint when it is whole; an object store gets a marker."""
    if not path.name.isdecimal():
        return False
    return not storage.is_remote(path) or (path / "commit_success.txt").exists()


def _best_first(steps: list[int], scores: dict[int, float]) -> list[int]:
    """Of equal or unscored steps, the latest comes first."""
    return sorted(steps, key=lambda step: (scores.get(step, -math.inf), step), reverse=True)


def _read_scores(workdir: Path) -> dict[int, float]:
    path = _folder(workdir) / _SCORES
    if not path.exists():
        return {}
    with reporting_damage(path, "; restore it, or delete it to forget which step was best"):
        return {int(step): float(score) for step, score in json.loads(path.read_bytes()).items()}


def _restore(path: Path, abstract_state: State) -> State:
    """Reads a checkpoint onto the devices. If any process finds damage, all raise an InputError."""
    # Unlike a checkpointer, a handler has no barrier, at which the others would wait for ever.
    handler = ocp.StandardCheckpointHandler()
    with hosts.failing_together(), reporting_damage(path, advice=""):
        state = {
            name: handler.restore(epath.Path(path / name), args=ocp.args.StandardRestore(tree))
            for name, tree in abstract_state.items()
        }
    checksums = jax.device_get(_checksums(state))  # A collective, which all must reach.
    with hosts.failing_together(), reporting_damage(path, advice=""):
        _verify(path, checksums)
    return state


def _read_params_at(workdir: Path, step: int) -> PyTree:
    path = _folder(workdir) / str(step)
    item = epath.Path(path / "params")
    handler = ocp.PyTreeCheckpointHandler()
    with reporting_damage(path, advice=""):
        shapes = handler.metadata(item).tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
        params = handler.restore(item, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
        total = sum(int(_sum_of_words(array)) for array in jax.tree.leaves(params))
        _verify(path, {"params": total % 2**32})
    return params


def _sum_of_words(array: Array | np.ndarray) -> UInt32[Array | np.ndarray, ""]:
    """Adds up an array's bytes as 32-bit words, which gives the same sum on any mesh."""
    return array.view(np.uint32).sum(dtype=np.uint32)


@jax.jit
def _checksums(state: State) -> State:
    """TensorStore, which holds the arrays, has no checksum of its own for their bytes."""
    return {name: sum(map(_sum_of_words, jax.tree.leaves(tree))) for name, tree in state.items()}


def _verify(path: Path, checksums: dict[str, int]) -> None:
    stored = ocp.JsonCheckpointHandler().restore(epath.Path(path / "checksums"))
    for name, checksum in checksums.items():
        if checksum != stored.get(name):
            raise ValueError(f"the checksum of its {name} is wrong")
