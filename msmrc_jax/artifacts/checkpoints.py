"""Training checkpoints. The only module that knows Orbax.

`checkpoints/STEP/` holds one Orbax item for each part of the state, and their checksums.
`checkpoints/scores.json` is written apart, so that a save never waits for an evaluation.
"""

import concurrent.futures
import contextlib
import json
import logging
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from msmrc_jax import atomic, storage
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.base import Params

logger = logging.getLogger(__name__)

_FOLDER, _SCORES, _CHECKSUMS, _DAMAGED = "checkpoints", "scores.json", "checksums", "damaged-"
# A failed save gets one message from us, in place of Orbax's traceback.
logging.getLogger("absl").addFilter(
    lambda record: not re.search("Failed to run|_SignalingThread.* raised", str(record.msg))
)


class Checkpoints:
    """Saves in the background. Keeps the latest few, the best, and every `keep_every`th step.

    Every process makes the same calls.
    """

    def __init__(self, workdir: Path, keep: int, keep_every: int = 0) -> None:
        self._workdir, self._keep, self._keep_every = workdir, keep, keep_every
        self._folder = _folder(workdir)
        self._checkpointer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())
        self._background = concurrent.futures.ThreadPoolExecutor(1)
        self._saving: concurrent.futures.Future[None] | None = None
        hosts.on_first(self._remove_unfinished)
        self.scores = _scores(self._folder)

    def restore_latest(self, target: dict[str, Any]) -> tuple[int, dict[str, Any] | None]:
        """The newest whole checkpoint, or `(0, None)` for a new run.

        `target` gives shapes and shardings, which need not be those that were saved.
        """
        damaged: list[tuple[int, str]] = []
        for step in reversed(hosts.on_first(lambda: saved_steps(self._workdir))):
            try:
                state = self._restore(step, target)
            except InputError as error:
                damaged.append((step, str(error)))
                continue
            hosts.on_first(lambda: self._set_aside(damaged, step))  # noqa: B023 (called at once)
            self.scores = {at: score for at, score in self.scores.items() if at <= step}
            self._write_scores()
            return step, state
        if damaged:
            raise InputError(
                f"{damaged[0][1]}, and no earlier checkpoint is whole; restore one from a copy, or"
                " train in a new folder"
            )
        self.scores = {}
        self._write_scores()
        return 0, None

    def save(self, step: int, state: dict[str, Any]) -> None:
        """Each entry of `state` is stored apart, so that a reader need not load the optimiser."""
        self.wait()
        items: dict[str, Any] = {name: ocp.args.StandardSave(tree) for name, tree in state.items()}
        items[_CHECKSUMS] = ocp.args.JsonSave(_checksums(state))
        with self._saving_errors(step):
            self._checkpointer.save(self._folder / str(step), args=ocp.args.Composite(**items))
        self._saving = self._background.submit(self._finish, step)

    def record_score(self, step: int, score: float) -> None:
        self.scores = self.scores | {step: score}
        self._write_scores()

    def check(self) -> None:
        """Raises if the save in the background has failed."""
        if self._saving and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def close(self) -> None:
        with self._background, contextlib.closing(self._checkpointer):
            self.wait()
            self._prune()

    def _restore(self, step: int, target: dict[str, Any]) -> dict[str, Any]:
        path = self._folder / str(step)
        # A handler has no barrier, so damage that only one process meets can't hang the rest.
        with hosts.failing_together(), _reading_errors(path):
            expected, handler = _stored_checksums(path), ocp.StandardCheckpointHandler()
            state = {
                name: handler.restore(epath.Path(path / name), args=ocp.args.StandardRestore(tree))
                for name, tree in target.items()
            }
        with _reading_errors(path):
            _verify(_checksums(state), expected)
        return state

    def _finish(self, step: int) -> None:
        with self._saving_errors(step):
            self._checkpointer.wait_until_finished()
        self._prune()

    @contextlib.contextmanager
    def _saving_errors(self, step: int) -> Iterator[None]:
        try:
            yield
        except jax.errors.JaxRuntimeError:  # A lost process or device, and no fault of the folder.
            raise
        except Exception as error:  # TensorStore reports a full disk as a ValueError.
            with contextlib.suppress(OSError):
                self._remove_unfinished()
            raise InputError(
                f"step {step} could not be saved in {self._folder} ({_cause(error)}). Earlier"
                " checkpoints are whole: free some space, and run the same command again"
            ) from error

    def _write_scores(self) -> None:
        if hosts.is_first():
            atomic.write_json(self._folder / _SCORES, self.scores)

    def _prune(self) -> None:
        if not hosts.is_first():
            return
        steps = saved_steps(self._workdir)
        best = _best_first(steps, self.scores)[:1]
        for step in steps[: -self._keep]:
            if step not in best and not (self._keep_every and step % self._keep_every == 0):
                storage.remove_folder(self._folder / str(step))

    def _remove_unfinished(self) -> None:
        for path in storage.children(self._folder) if hosts.is_first() else ():
            if path.name[0].isdigit() and path.is_dir() and not _is_finished(path):
                storage.remove_folder(path)

    def _set_aside(self, damaged: list[tuple[int, str]], fallback: int) -> None:
        """Never deletes them: what looked like damage may have been a passing fault."""
        for step, cause in damaged:
            name = f"{_DAMAGED}{step}-{uuid.uuid4().hex[:4]}"
            logger.warning(
                "%s. Going back to step %d, and keeping it as %s.", cause, fallback, name
            )
            (self._folder / str(step)).rename(self._folder / name)


def saved_steps(workdir: Path) -> list[int]:
    """The steps whose save was completed, in order."""
    return sorted(int(p.name) for p in storage.children(_folder(workdir)) if _is_finished(p))


def read_params(workdir: Path, step: int | None) -> tuple[Params, int]:
    """A run's parameters on the host: at `step`, or else its best, or else its latest."""
    folder, steps = _folder(workdir), saved_steps(workdir)
    if not steps:
        raise InputError(f"{workdir} has no checkpoint yet; wait for one, or resume its training")
    if step is not None and step not in steps:
        raise InputError(f"{workdir} has no checkpoint at step {step}; it has {steps}")
    *preferred, last = _best_first(steps, _scores(folder)) if step is None else [step]
    for candidate in preferred:
        try:
            return _read_on_host(folder / str(candidate)), candidate
        except InputError as error:
            logger.warning("%s. Opening the next best checkpoint.", error)
    return _read_on_host(folder / str(last)), last


def _read_on_host(path: Path) -> Params:
    with _reading_errors(path):
        handler, item = ocp.PyTreeCheckpointHandler(), epath.Path(path / "params")
        tree = handler.metadata(item).tree
        on_host = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        params = handler.restore(item, args=ocp.args.PyTreeRestore(restore_args=on_host))
        total = sum(int(_sum_of_bits(array)) for array in jax.tree.leaves(params))
        _verify({"params": total % 2**32}, _stored_checksums(path))
    return params


def _folder(workdir: Path) -> Path:
    return storage.resolved(workdir) / _FOLDER


def _is_finished(path: Path) -> bool:
    """Locally, Orbax renames a checkpoint when it is whole; an object store gets a marker."""
    marked = not storage.is_remote(path) or (path / "commit_success.txt").exists()
    return path.name.isdecimal() and marked


def _scores(folder: Path) -> dict[int, float]:
    try:
        stored = json.loads((folder / _SCORES).read_bytes())
        return {int(step): float(score) for step, score in stored.items()}
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder / _SCORES} is damaged ({error}); restore it, or delete it to forget which"
            " checkpoint was best"
        ) from error


def _best_first(steps: list[int], scores: dict[int, float]) -> list[int]:
    return sorted(steps, key=lambda step: (scores.get(step, -np.inf), step), reverse=True)


def _sum_of_bits(array: Any) -> Any:
    """A checksum that no mesh changes. TensorStore has none for an array's own bytes."""
    return array.view(np.uint32).sum(dtype=np.uint32)


@jax.jit
def _sums_of_bits(state: dict[str, Any]) -> dict[str, Any]:
    return {name: sum(map(_sum_of_bits, jax.tree.leaves(tree))) for name, tree in state.items()}


def _checksums(state: dict[str, Any]) -> dict[str, int]:
    return {name: int(total) for name, total in _sums_of_bits(state).items()}


def _stored_checksums(path: Path) -> dict[str, int]:
    return dict(ocp.JsonCheckpointHandler().restore(epath.Path(path / _CHECKSUMS)))


def _verify(found: dict[str, int], expected: dict[str, int]) -> None:
    if wrong := [name for name in found if found[name] != expected.get(name)]:
        raise ValueError(f"the checksum of its {wrong[0]} is wrong")


@contextlib.contextmanager
def _reading_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError):
        raise
    except Exception as error:  # TensorStore reports damage with several unrelated classes.
        raise InputError(f"{path} is damaged ({_cause(error)})") from error


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    # TensorStore appends its whole specification, in brackets.
    return " ".join(str(error).split(" [")[0].split())[-300:] or type(error).__name__
